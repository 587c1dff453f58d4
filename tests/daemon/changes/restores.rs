//! A restore happens whole or not at all.

use futures_util::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::{MONTHLY, Site, in_march};
use crate::support::*;

const KEYS: usize = 5000;

pub(super) async fn a_restore_that_is_cut_short_changes_nothing(site: &Site) {
    let source = Daemon::start(&[
        "--config",
        &site.scratch.write("source.toml", MONTHLY.replace("1000", "3000")),
    ]);
    source.rpc().stream((0..KEYS).map(|key| in_march("api", &key.to_string())).collect()).await;
    let path = site.scratch.path("backup");
    source.says(&format!("backup {path}"));
    let backup = std::fs::read(&path).unwrap();

    let mut daemon = site.start_in_use(MONTHLY).await;
    let assert_unchanged = async |daemon: &Daemon| {
        assert_eq!(daemon.rpc().left(in_march("api", "acme")).await, 100);
        assert_eq!(daemon.rpc().used("*").await.len(), 1);
    };
    let stored_keys = || site.store.servers.iter().map(|it| it.usage_keys().len()).sum::<usize>();
    let is_staged = async |daemon: &Daemon| {
        stored_keys() > 1000 || daemon.metric("memory_bytes").await > 100_000.0
    };
    for kills_the_daemon in [false, true] {
        let (sender, pieces) = tokio::sync::mpsc::unbounded_channel();
        sender.send(backup[..backup.len() - 100].to_vec()).unwrap();
        let requests = UnboundedReceiverStream::new(pieces).map(|data| pb::RestoreRequest {
            data,
            replace: true,
            dry_run: false,
        });
        let mut stub = daemon.rpc().stub();
        let restoring = tokio::spawn(async move { stub.restore(requests).await });
        eventually("most keys had arrived", async || is_staged(&daemon).await).await;
        assert_unchanged(&daemon).await;
        if kills_the_daemon {
            daemon.saved().await;
            daemon.process.kill();
            daemon = site.start_with_file(MONTHLY);
        } else {
            drop(sender);
            assert_has(restoring.await.unwrap().unwrap_err().message(), "cut short");
            eventually("they were freed", async || !is_staged(&daemon).await).await;
        }
        assert_unchanged(&daemon).await;
    }

    daemon.says(&format!("restore {path} --replace"));
    daemon.process.kill();
    let daemon = site.start_with_file(MONTHLY);
    assert_eq!(daemon.rpc().used("*").await.len(), KEYS);
    assert_eq!(daemon.rpc().left(in_march("api", "acme")).await, 3000);
}
