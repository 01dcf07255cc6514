//! A JSON answer with one large field, which is written while it is sent.

use std::{convert::Infallible, iter};

use actix_web::{
    body::{BodyStream, BoxBody},
    web::Bytes,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::stream;
use schemars::JsonSchema;
use serde::Serialize;

use super::endpoint::{Reply, line};

/// A multiple of three, so that base64 pads only the last.
const CHUNK: usize = 48 << 10;

pub struct Chunked<T> {
    /// Its first field is an empty list or text, and gets the content.
    frame: T,
    content: Box<dyn Iterator<Item = Vec<u8>>>,
}

impl<T: Serialize> Chunked<T> {
    pub fn with_items(frame: T, items: impl Iterator<Item: Serialize> + 'static) -> Self {
        let mut items = items.enumerate().fuse();
        let content = iter::from_fn(move || {
            let mut chunk = Vec::with_capacity(CHUNK + CHUNK / 8);
            while chunk.len() < CHUNK
                && let Some((place, item)) = items.next()
            {
                chunk.extend((place > 0).then_some(b','));
                serde_json::to_writer(&mut chunk, &item).expect("answers have only text keys");
            }
            (!chunk.is_empty()).then_some(chunk)
        });
        Self { frame, content: Box::new(content) }
    }

    pub fn with_base64(frame: T, bytes: Vec<u8>) -> Self {
        let starts = (0..bytes.len()).step_by(CHUNK);
        let encode = move |start: usize| BASE64_STANDARD.encode(&bytes[start..bytes.len().min(start + CHUNK)]).into();
        Self { frame, content: Box::new(starts.map(encode)) }
    }

    fn chunks(self) -> impl Iterator<Item = Bytes> {
        let mut end = line(&self.frame);
        let colon = end.iter().position(|byte| *byte == b':').expect("the frame has a field");
        let start = end.split_to(colon + 2);
        iter::once(start).chain(self.content.map(Bytes::from)).chain([end])
    }
}

impl<T: Serialize + JsonSchema + 'static> Reply for Chunked<T> {
    type Item = T;

    fn body(self) -> BoxBody {
        BoxBody::new(BodyStream::new(stream::iter(self.chunks().map(Ok::<_, Infallible>))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_chunks_add_up_to_the_whole_answer() {
        let sent = |answer: Chunked<_>| answer.chunks().collect::<Vec<_>>().concat();
        for size in [0, 1, 2, CHUNK / 4, CHUNK - 1, CHUNK, CHUNK + 1, 3 * CHUNK + 2] {
            let bytes: Vec<_> = (0..size).map(|number| (number % 251) as u8).collect();
            let items = Chunked::with_items(json!({"a": [], "b": 1}), bytes.clone().into_iter());
            assert!(sent(items) == line(&json!({"a": bytes, "b": 1})), "{size}");
            let text = Chunked::with_base64(json!({"a": "", "b": 1}), bytes.clone());
            assert!(sent(text) == line(&json!({"a": BASE64_STANDARD.encode(bytes), "b": 1})), "{size}");
        }
    }
}
