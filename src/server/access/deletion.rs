//! Deleting a key or a tenant, without making other calls wait for it.

use tokio::sync::Semaphore;
use tollgate_operations::delete::Deleted;

use super::Visitor;
use crate::problem::Problem;

/// A deletion scans Redis, so only this many of the store's threads work on deletions at once.
static AT_WORK: Semaphore = Semaphore::const_new(4);

impl Visitor {
    /// Deletes a tenant's records or a key's, waits without a thread until the proxies have forgotten them, and deletes the rest.
    pub async fn delete(
        &self,
        tenant: String,
        key: Option<String>,
        purge: bool,
    ) -> Result<Deleted, Problem> {
        let begin = self.change(move |editor| match key {
            Some(id) => editor.delete_key(&tenant, &id),
            None => editor.delete_tenant(&tenant),
        });
        let deletion = in_turn(begin).await?;
        tokio::time::sleep(deletion.wait).await;
        in_turn(self.change(move |editor| editor.finish_deletion(&deletion, purge))).await
    }
}

async fn in_turn<T>(work: impl Future<Output = T>) -> T {
    let _permit = AT_WORK.acquire().await;
    work.await
}
