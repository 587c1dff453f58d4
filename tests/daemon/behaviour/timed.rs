//! The list of all entries that end.

use pb::timed_entry::Entry;
use tonic::Code;

use crate::config_file::policy;
use crate::support::*;

/// Each as its policy, key, limit or `-`, and note.
async fn listed(daemon: &Daemon, mut request: pb::ListTimedEntriesRequest) -> Vec<String> {
    let mut all = Vec::new();
    loop {
        let page =
            daemon.rpc().stub().list_timed_entries(request.clone()).await.unwrap().into_inner();
        for pb::TimedEntry { policy, entry } in page.entries {
            let (key, limit, note, set_by) = match entry.unwrap() {
                Entry::Override(it) => (it.key, it.config["limit"].to_string(), it.note, it.set_by),
                Entry::Access(it) => (it.key, "-".into(), it.note, it.set_by),
            };
            assert_eq!(set_by.starts_with("127.0.0.1:"), note != "back-off", "{set_by}");
            all.push(format!("{policy} {key} {limit} {note}"));
        }
        request.page_token = page.next_page_token;
        if request.page_token.is_empty() {
            return all;
        }
    }
}

pub(super) async fn timed_entries_keep_who_set_them(store: &Deployment) {
    let durable = store.durable(&(policy("api", 5) + &policy("web", 5)));
    let first = durable.start();
    for line in [
        "set-override ann limit=10 --policy api --for 2h --note under",
        "set-override ann limit=20 --policy api --for 1h --note over",
        "exempt ann --policy api --for 1h --note demo",
        "set-override bob limit=7 --policy api",
        "block cat --policy api",
        "block dan --policy * --for 1h --note abuse",
        "block eve --policy web --for 1h --note spam",
    ] {
        assert_eq!(first.command(line).err, "", "{line}");
    }
    first.rpc().back_off("web", "host", 600.0).await.unwrap();
    let backup = Scratch::new();
    assert_eq!(first.command(&format!("backup {}", backup.path("backup"))).code, 0);
    first.stop().await;
    let restored = Daemon::start(&[]);
    assert_eq!(restored.command(&format!("restore {}", backup.path("backup"))).code, 0);

    let all = [
        "* dan - abuse",
        "api ann 20 over",
        "api ann 10 under",
        "api ann - demo",
        "web eve - spam",
    ];
    let (daemon, every) = (durable.start(), pb::ListTimedEntriesRequest::default);
    assert_eq!(listed(&restored, every()).await, all);
    for page_size in [0, 1, 2] {
        assert_eq!(
            listed(&daemon, pb::ListTimedEntriesRequest { page_size, ..every() }).await,
            all
        );
    }
    let web = pb::ListTimedEntriesRequest { policy: "web".into(), with_back_offs: true, ..every() };
    assert_eq!(listed(&daemon, web).await, ["web eve - spam", "web host - back-off"]);
    let unknown = pb::ListTimedEntriesRequest { policy: "nope".into(), ..every() };
    assert_refused(daemon.rpc().stub().list_timed_entries(unknown).await, Code::NotFound, "nope");

    assert_eq!(daemon.rpc().get_key(ask("api", "ann")).await.r#override.unwrap().note, "over");
    assert_has(
        &daemon.command("list-timed --policy web").out,
        "note \"spam\", set by \"127.0.0.1:",
    );
}
