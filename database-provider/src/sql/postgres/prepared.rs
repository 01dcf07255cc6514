//! Prepared transactions, which outlive their sessions and keep their locks.

use sutler_compositions::provider::Result;

use super::{Postgres, identifier, text};
use crate::sql::{Dialect, client::Context};

impl Postgres {
    /// Rolls back those that meet a condition on `pg_prepared_xacts`. Only its owner can, from within its database.
    pub(super) async fn roll_back_prepared(&mut self, context: Context<'_>, condition: &str) -> Result<()> {
        let query = format!("SELECT database, owner, gid FROM pg_prepared_xacts WHERE {condition}");
        for row in self.client.run(query).await? {
            let mut inside = Self::open_database(context, &row[0]).await?;
            let rolled_back = async {
                inside.client.run(format!("SET ROLE {}", identifier(&row[1]))).await?;
                inside.client.run(format!("ROLLBACK PREPARED {}", text(&row[2]))).await
            };
            let result = rolled_back.await;
            inside.close().await;
            result?;
        }
        Ok(())
    }

    /// Rolls back those in which one of these roles has changed a role, and so may keep a login from being revoked.
    pub(super) async fn roll_back_role_changes(&mut self, context: Context<'_>, owners: [&str; 2]) -> Result<()> {
        let condition = format!(
            "owner IN ({}) AND transaction IN (
                 SELECT own.transactionid FROM pg_locks own JOIN pg_locks held USING (virtualtransaction)
                 WHERE own.pid IS NULL AND held.relation = 'pg_authid'::regclass AND held.mode = 'RowExclusiveLock')",
            owners.map(text).join(", ")
        );
        self.roll_back_prepared(context, &condition).await
    }
}
