//! `brooklet backup` and `brooklet restore`, and data of a format that is too new.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::queues::{check_output, create_pipeline, insert, rows_in};
use crate::server::{Server, wait_until};

/// Every file under `folder`.
pub fn files(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let under = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => BTreeMap::from([(path.clone(), std::fs::read(path).unwrap())]),
    };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| under(entry.unwrap().path())).collect()
}

#[track_caller]
pub fn succeeds(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[track_caller]
fn fails(command: &mut Command, words: &str) {
    let output = command.output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && error.contains(words), "{error}");
}

fn backup(server: &Server, archive: &str, asked: &Server) -> Command {
    server.command(&["backup", archive, "--http", &format!("127.0.0.1:{}", asked.http_port)])
}

/// Not yet started.
pub fn restored(archive: &Path) -> Server {
    let server = Server::new(None);
    succeeds(server.command(&["restore"]).arg(archive));
    server
}

#[test]
fn a_backup_under_load_has_all_that_was_answered_and_nothing_twice() {
    let server = Server::started(None);
    let orders = AtomicU64::new(0);
    let is_done = AtomicBool::new(false);
    create_pipeline(&server);
    let (answered, outcome) = std::thread::scope(|scope| {
        scope.spawn(|| {
            for start in (0..50_000).step_by(200).take_while(|_| !is_done.load(Ordering::SeqCst)) {
                insert(&server, start..start + 200);
                orders.store(start + 200, Ordering::SeqCst);
            }
        });
        wait_until("rows are flowing", || rows_in(&server, "paid") > 0);
        let taken = (orders.load(Ordering::SeqCst), backup(&server, "live", &server).output().unwrap());
        is_done.store(true, Ordering::SeqCst);
        taken
    });
    assert!(outcome.status.success(), "{outcome:?}");
    assert!(files(&server.path("data")).keys().all(|path| !path.to_string_lossy().contains("backup-")));

    let mut copy = restored(&server.path("live"));
    copy.start();
    let paid = rows_in(&copy, "payments");
    assert!(paid >= answered, "{paid} of {answered}");
    check_output(&copy, paid);
}

#[test]
fn a_folder_at_rest_is_piped_into_another_and_left_as_it_was() {
    let mut server = Server::started(None);
    let mut copy = Server::new(None);
    create_pipeline(&server);
    insert(&server, 0..10);
    server.kill();
    let before = files(&server.path("data"));
    let mut piping = server.command(&["backup", "-"]).stdout(Stdio::piped()).spawn().unwrap();
    succeeds(copy.command(&["restore", "-"]).stdin(piping.stdout.take().unwrap()));
    assert!(piping.wait().unwrap().success() && files(&server.path("data")) == before);
    copy.start();
    check_output(&copy, 10);
}

#[test]
fn what_would_lose_or_mix_up_data_is_refused_and_leaves_nothing() {
    let mut server = Server::started(None);
    let other = Server::started(None);
    fails(&mut backup(&server, "archive", &other), "is not the one");
    fails(&mut server.command(&["backup", "archive", "--data", "absent"]), "not a Brooklet data folder");
    succeeds(&mut backup(&server, "archive", &server));
    fails(&mut backup(&server, "archive", &server), "exists already");
    fails(&mut server.command(&["restore", "archive"]), "is in use");
    server.terminate();
    fails(&mut server.command(&["restore", "archive"]), "is not empty");

    let mut bytes = std::fs::read(server.path("archive")).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    std::fs::write(server.path("archive"), bytes).unwrap();
    fails(&mut server.command(&["restore", "archive", "--data", "new"]), "is damaged");
    let mut left: Vec<_> = std::fs::read_dir(server.path("")).unwrap().map(|it| it.unwrap().file_name()).collect();
    left.sort();
    assert_eq!(left, ["archive", "data", "log"]);
}

#[test]
fn a_folder_of_a_newer_format_is_refused_untouched() {
    let server = Server::new(None);
    server.write("data/store/format-version", "999\n");
    server.write("data/store/brooklet.redb", "what a later version keeps here");
    let before = files(&server.path("data"));
    fails(&mut server.serve_command(), "has format version 999");
    fails(&mut server.command(&["backup", "archive"]), "has format version 999");
    assert!(files(&server.path("")) == before);
}
