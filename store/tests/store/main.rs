//! One contract, run against both stores, and what is particular to each.

mod blobs;
mod keys;
mod records;
mod storage;

macro_rules! contract {
    ($storage:expr) => {
        contract!($storage;
            records::writes_are_compare_and_swap,
            records::versions_grow_across_delete_and_create,
            records::one_of_racing_writers_wins,
            records::the_feed_is_a_reset_then_every_change_in_order,
            records::long_lists_are_complete,
            records::bad_keys_and_huge_records_are_refused,
            records::an_unreadable_record_is_neither_absent_nor_in_the_way,
            blobs::blobs_of_any_size_are_immutable,
            blobs::racing_writers_leave_one_whole_blob,
            keys::a_wrong_or_missing_key_stops_the_open,
            keys::a_lost_key_is_not_replaced,
            keys::given_keys_rotate,
            keys::own_keys_rotate_while_records_change,
            keys::an_unfinished_rotation_needs_both_keys,
        );
    };
    ($storage:expr; $($module:ident::$test:ident,)*) => {
        $(#[tokio::test]
        async fn $test() {
            crate::$module::$test(&$storage).await;
        })*
    };
}

mod sqlite {
    mod file;

    contract!(crate::storage::Storage::sqlite());
}

mod cluster {
    mod api_server;
    mod leadership;
    mod link;
    mod replicas;

    contract!(crate::storage::Storage::kubernetes());
}
