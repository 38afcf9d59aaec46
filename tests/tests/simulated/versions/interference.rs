//! Anything may happen to a pool between two reads of a stream, or two frames of one.

use std::io::{self, Read};

use cenote_engine::{Engine, Error};
use cenote_tests::model::{filesystem_of, is_within};

use super::streams::{pair, rest_of_history};
use super::*;

/// Calls `action` once, when the receiver asks for what follows `first`.
struct Interrupted<'a, F> {
    first: &'a [u8],
    rest: &'a [u8],
    action: Option<F>,
}

impl<F: FnOnce()> Read for Interrupted<'_, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.first.is_empty() {
            return self.first.read(buffer);
        }
        self.action.take().into_iter().for_each(|action| action());
        self.rest.read(buffer)
    }
}

fn destroy_below(engine: &Engine, top: &str) -> Result<()> {
    let all = engine.datasets().into_iter().map(|info| info.name);
    engine.destroy_datasets(&Vec::from_iter(all.filter(|name| is_within(name, top))))
}

fn rename(engine: &Engine, from: &str, to: &str) -> Result<()> {
    engine.rename(&[(from.into(), to.into())])
}

fn write_locally(engine: &Engine) -> Result<()> {
    engine.open("tank/copy")?.put("local", &noise(9, 40 * KIB)).map(drop)
}

/// It is given the stream too, and may be refused.
type Action = fn(&Engine, &[u8]) -> Result<()>;

const ACTIONS: &[(&str, Action)] = &[
    ("write", |engine, _| write_locally(engine)),
    ("write and snapshot", |engine, _| {
        write_locally(engine)?;
        engine.snapshot(&names(&["tank/copy@local"]))
    }),
    ("take a name", |engine, _| engine.snapshot(&names(&["tank/copy@b"]))),
    ("take a child's name", |engine, _| {
        engine.create_dataset("tank/copy/clone", Owner::default(), &[])
    }),
    ("hold a later snapshot", |engine, _| {
        engine.snapshot(&names(&["tank/copy@kept"]))?;
        engine.hold("keep", &names(&["tank/copy@kept"]))
    }),
    ("clone a later snapshot", |engine, _| {
        engine.snapshot(&names(&["tank/copy/child@kept"]))?;
        engine.clone_snapshot("tank/copy/child@kept", "tank/other", &[])
    }),
    ("destroy the target", |engine, _| destroy_below(engine, "tank/copy")),
    ("destroy a child", |engine, _| destroy_below(engine, "tank/copy/child")),
    ("destroy the base", |engine, _| destroy_below(engine, "tank/copy@a")),
    ("defer destroying the base", |engine, _| engine.destroy_deferred(&names(&["tank/copy@a"]))),
    ("roll back", |engine, _| engine.rollback("tank/copy@a", &[])),
    ("rename the target", |engine, _| rename(engine, "tank/copy", "tank/moved")),
    ("rename a child", |engine, _| rename(engine, "tank/copy/child", "tank/copy/clone")),
    ("rename the base", |engine, _| rename(engine, "tank/copy@a", "tank/copy@c")),
    ("promote a clone of the base", |engine, _| {
        engine.clone_snapshot("tank/copy@a", "tank/other", &[])?;
        engine.promote("tank/other")
    }),
    ("abort", |engine, _| engine.abort_receive("tank/copy")),
    ("receive it too", |engine, mut stream| {
        engine.receive("tank/copy", &forced(), &mut stream, &mut ()).map(drop)
    }),
    ("scrub", |engine, _| {
        engine.start_scrub()?;
        while engine.scrub_step()? {}
        assert_eq!(engine.status().scrub.unwrap().errors, 0);
        engine.sync()
    }),
];

/// Every snapshot from the source is whole, and nothing is left that cannot be destroyed.
fn audit(source: &Bench, replica: &mut Bench) {
    replica.crash();
    let originals = source.engine.datasets();
    for info in replica.engine.datasets() {
        if let Some(original) = originals.iter().find(|original| original.guid == info.guid) {
            replica.assert_same(&info.name, source, &original.name);
        }
        for tag in info.holds.keys() {
            replica.engine.release(tag, std::slice::from_ref(&info.name)).unwrap();
        }
        if info.resume_token.is_some() {
            replica.engine.abort_receive(filesystem_of(&info.name)).unwrap();
        }
    }
    replica.assert_nothing_leaks();
}

#[test]
fn a_receive_survives_whatever_is_done_to_its_target_meanwhile() {
    let (source, base) = pair(20 * KIB);
    let frames = rest_of_history(&source);
    let (stream, mut outcomes) = (frames.concat(), [0, 0]);
    let modes = [ReceiveOptions::default(), forced(), resumable()];
    for ((what, action), options) in
        ACTIONS.iter().flat_map(|at| modes.iter().map(move |mode| (at, mode)))
    {
        for frame in 1..frames.len() {
            println!(
                "{what}, before frame {frame}, force {}, resumable {}",
                options.force, options.resumable
            );
            let (mut replica, mut acted) = (base.import(base.disks.fork()).unwrap(), false);
            let (first, rest) = stream.split_at(frames[..frame].iter().map(Vec::len).sum());
            let action = Some(|| acted = action(&replica.engine, &stream).is_ok());
            let mut reader = Interrupted { first, rest, action };
            let outcome = replica.engine.receive("tank/copy", options, &mut reader, &mut ());
            assert!(!matches!(outcome, Err(Error::Pool(_))), "{outcome:?}");
            outcomes[usize::from(outcome.is_ok())] += 1;
            if acted && what.starts_with("write") && !options.force {
                let kept = replica.open("tank/copy").get("local");
                assert!(kept == Ok(noise(9, 40 * KIB)), "a change was discarded without force");
            }
            assert!(
                !acted
                    || !what.starts_with("hold")
                    || replica.engine.dataset("tank/copy@kept").is_ok()
            );
            audit(&source, &mut replica);
        }
    }
    assert!(outcomes.iter().all(|&count| count > 100), "{outcomes:?} failed and succeeded");
}

#[test]
fn a_send_is_the_same_whatever_is_done_to_its_source_meanwhile() {
    let (base, _) = pair(100 * KIB);
    let options = SendOptions { intermediates: true, ..since("tank/work@a") };
    let expected = frames(base.engine.send("tank/work@c", &options).unwrap()).unwrap();
    for frame in 0..expected.len() {
        let source = base.import(base.disks.fork()).unwrap();
        let mut sender = source.engine.send("tank/work@c", &options).unwrap();
        let first = Vec::from_iter((0..frame).map(|_| sender.next_frame().unwrap().unwrap()));
        assert_eq!(destroy_below(&source.engine, WORK), Err(Error::Busy));
        source.engine.destroy_deferred(&names(&["tank/work@a", "tank/work@c"])).unwrap();
        source.engine.rename(&[("tank/work/clone@c".into(), "tank/work/clone@d".into())]).unwrap();
        source.engine.promote("tank/work/clone").unwrap();
        rename(&source.engine, WORK, "tank/moved").unwrap();
        // Whatever was freed too early is written over.
        for seed in 0..20 {
            source.files.put("churn", &noise(seed, 100 * KIB)).unwrap();
            source.engine.sync().unwrap();
            source.files.delete("churn").unwrap();
        }
        assert!([first, frames(sender).unwrap()].concat() == expected, "before frame {frame}");
        source.engine.sync().unwrap();
        assert_eq!(source.engine.dataset("tank/moved@c").err(), Some(Error::NoDataset));
        source.check();
    }
}
