//! The daemon's end of the control socket.

use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, Scope};
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use super::caller::{self, Caller, reply};
use super::recorder::Recorder;
use super::service::Service;
use super::{datasets, destroy, versions};
use crate::control::protocol::{self, Call, MAX_REQUEST_BYTES, OTHER_VERSION, Request};
use crate::host;

/// How long a peer may keep a thread waiting for its request, or for room to reply.
const PATIENCE: Duration = Duration::from_secs(60);
/// The pause after running out of descriptors or threads.
const BACKOFF: Duration = Duration::from_millis(100);

pub(super) fn accept<'scope>(
    scope: &'scope Scope<'scope, '_>,
    listener: &UnixListener,
    service: &'scope Service,
) {
    for connection in listener.incoming() {
        let spawned = connection.and_then(|stream| {
            let thread = thread::Builder::new().name("control".to_owned());
            thread.spawn_scoped(scope, move || match admit(&stream) {
                Ok((uid, Call { invocation, request })) => {
                    let change = request.changes_pool().then_some(invocation);
                    let caller = Caller { stream: &stream, history: &service.history, uid, change };
                    answer(&caller, service, request);
                }
                Err(error) => caller::send::<()>(&stream, Err(error)),
            })
        });
        if let Err(error) = spawned {
            tracing::warn!(%error, "cannot take a command");
            thread::sleep(BACKOFF);
        }
    }
}

/// Nothing is read from a stranger. Also returns the caller's user id.
fn admit(stream: &UnixStream) -> Result<(u32, Call)> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let peer = rustix::net::sockopt::socket_peercred(stream)?.uid;
    ensure!(
        peer.is_root() || peer.as_raw() == host::owner().uid,
        "permission denied: only root and the user who imported the pool may command it"
    );
    let call = protocol::receive(stream, MAX_REQUEST_BYTES).map_err(|error| {
        let version = env!("CARGO_PKG_VERSION");
        anyhow!(
            "the daemon, of version {version}, cannot read the request ({error}); {OTHER_VERSION}"
        )
    })?;
    Ok((peer.as_raw(), call))
}

fn answer(caller: &Caller<'_>, service: &Service, request: Request) {
    tracing::debug!(?request);
    let engine = &service.engine;
    match request {
        Request::Status => reply(caller, Ok(service.report())),
        Request::Stats => reply(caller, service.stats()),
        Request::Damage => reply(caller, Ok(engine.damage())),
        Request::Mounts => reply(caller, service.with_mounts(|mounts| Ok(mounts.report()))),
        Request::Datasets { root, listing } => {
            reply(caller, engine.list(&root, listing).map_err(Into::into));
        }
        Request::Sync => reply(caller, engine.sync().map_err(Into::into)),
        Request::History => reply(caller, Ok(engine.history())),
        Request::Device(request) => {
            let outcome = service.keeper.carry_out(request);
            service.recorder.iter().for_each(Recorder::follow_devices);
            reply(caller, outcome);
        }
        Request::SetAutotrim(on) => reply(caller, service.set_autotrim(on)),
        Request::SetCacheSize(size) => reply(caller, service.set_cache_size(size)),
        Request::Create { name, parents, settings } => {
            let create =
                |mounts: &mut _| datasets::create(engine, mounts, &name, parents, &settings);
            reply(caller, service.with_mounts(create).map(drop));
        }
        Request::Snapshot { names } => reply(caller, engine.snapshot(&names).map_err(Into::into)),
        Request::Destroy { names, force } => {
            let destroy = |mounts: &mut _| destroy::destroy(engine, mounts, &names, force);
            reply(caller, service.with_mounts(destroy));
        }
        Request::Set { name, changes } => {
            let set = |mounts: &mut _| datasets::set(engine, mounts, &name, &changes);
            reply(caller, service.with_mounts(set));
        }
        Request::Mount { name, at } => {
            let mount = |mounts: &mut _| datasets::mount(engine, mounts, &name, at);
            reply(caller, service.with_mounts(mount));
        }
        Request::Ingest { name } => super::ingest::serve(caller, service, &name),
        Request::MountAll => reply(caller, service.mount_all()),
        Request::Unmount { at, force } => {
            reply(
                caller,
                service.with_mounts(|mounts| datasets::unmount(engine, mounts, at, force)),
            );
        }
        Request::Version(request) => versions::answer(caller, service, request),
        Request::Volume(request) => super::volumes::answer(caller, service, request),
        Request::Stop { destroy, force } => {
            let outcome = service.stop(destroy, force, || caller.record());
            let stopped = outcome.is_ok();
            reply(caller, outcome);
            if stopped {
                std::process::exit(0);
            }
        }
    }
}
