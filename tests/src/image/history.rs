//! Small streams of every kind, and pools that can receive them.

use std::sync::{Arc, LazyLock};

use cenote_engine::{
    Engine, Env, Limits, ObjectId, Owner, ReceiveOptions, RenameMode, Result, SendOptions,
    SetAttributes,
};

use super::contents::{DISK_BYTES, RECORD_BYTES, populate, small_env, write};
use crate::sim::{Disks, seeded_env};
use crate::simulation::{Plan, frames};

type Frames = Vec<Vec<u8>>;

/// The sender has the snapshots `a` and `b`, and a child that is a clone of `a`.
pub struct History {
    /// Has `a`, in [`Self::REPLICA`].
    pub replica: Arc<Disks>,
    /// Has also saved the start of `incremental`, which `resumed` completes.
    pub cut_replica: Arc<Disks>,
    pub full: Frames,
    pub incremental: Frames,
    pub recursive: Frames,
    pub resumed: Frames,
}

fn create(env: Env) -> Result<(Arc<Disks>, Engine)> {
    let (disks, spec) = (Disks::new(1, &[DISK_BYTES]), Plan::spec(&[(1, 0)]));
    let properties = [("recordsize".to_owned(), RECORD_BYTES.to_string())];
    Ok((disks.clone(), Engine::create(disks, env, &spec, Owner::default(), &properties)?))
}

/// Its files have little content, so that most changes to a stream land in its structure.
fn sender() -> Result<Engine> {
    let (_, engine) = create(seeded_env(2, Limits { stream_bytes: 800, ..small_env().limits }))?;
    let (top, note) = (ObjectId::ROOT, [("user:note".to_owned(), "sent".to_owned())]);
    engine.create_dataset("tank/sent", Owner::default(), &note)?;
    let files = engine.open("tank/sent")?;
    let large = populate(&files)?;
    for id in [large, files.lookup(top, b"medium")?.id] {
        files.set_attributes(id, &SetAttributes { size: Some(120), ..Default::default() })?;
    }
    write(&files, large, RECORD_BYTES, b"second")?;
    engine.snapshot(&["tank/sent@a".to_owned()])?;

    engine.clone_snapshot(
        "tank/sent@a",
        "tank/sent/clone",
        &[("quota".into(), "500000".into())],
    )?;
    engine.open("tank/sent/clone")?.unlink(top, b"twin")?;
    write(&files, large, 2 * RECORD_BYTES, b"third")?;
    let outer = files.lookup(top, b"outer")?.id;
    files.rename(outer, b"inner", top, b"moved", RenameMode::Replace)?;
    files.unlink(top, b"medium")?;
    files.release_all()?;
    engine.snapshot(&["tank/sent@b".to_owned(), "tank/sent/clone@b".to_owned()])?;
    Ok(engine)
}

impl History {
    pub const REPLICA: &str = "tank/copy";

    pub fn get() -> &'static Self {
        static ONE: LazyLock<History> =
            LazyLock::new(|| History::build().expect("building a history"));
        &ONE
    }

    /// Saves the start of a stream as `target`, and returns the token.
    pub(super) fn save_start(engine: &Engine, target: &str, stream: &Frames) -> Result<String> {
        let options = ReceiveOptions { resumable: true, ..ReceiveOptions::default() };
        let outcome = engine.receive(target, &options, &mut &stream[..2].concat()[..], &mut ());
        assert!(outcome.is_err() && stream.len() > 3, "the stream is too short to cut");
        Ok(engine.dataset(target)?.resume_token.expect("a saved receive"))
    }

    fn build() -> Result<Self> {
        let sender = sender()?;
        let send = |snapshot, from: Option<&str>, recursive| {
            let options = SendOptions {
                from: from.map(Into::into),
                recursive,
                properties: true,
                ..Default::default()
            };
            frames(sender.send(snapshot, &options)?)
        };
        let full = send("tank/sent@a", None, false)?;
        let [incremental, recursive] =
            [false, true].map(|all| send("tank/sent@b", Some("tank/sent@a"), all));
        let (incremental, recursive) = (incremental?, recursive?);

        let (cut_replica, engine) = create(small_env())?;
        engine.receive(Self::REPLICA, &Default::default(), &mut &full.concat()[..], &mut ())?;
        let replica = cut_replica.fork();
        let token = Self::save_start(&engine, Self::REPLICA, &incremental)?;
        let resumed = frames(sender.resume_send(&token)?)?;
        Ok(Self { replica, cut_replica, full, incremental, recursive, resumed })
    }
}
