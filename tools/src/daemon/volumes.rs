//! Carries out the requests about volumes.

use super::caller::{Caller, reply};
use super::datasets;
use super::service::Service;
use crate::control::volumes::VolumeRequest;

pub(super) fn answer(caller: &Caller<'_>, service: &Service, request: VolumeRequest) {
    match request {
        VolumeRequest::Create { name, new, parents, settings } => {
            let (engine, nowhere) = (&service.engine, [("mountpoint".into(), "none".into())]);
            let make = || engine.create_volume(&name, new, &settings);
            let create = |mounts: &mut _| {
                datasets::add(engine, mounts, &name, parents, &nowhere, make).map(drop)
            };
            reply(caller, service.with_mounts(create));
        }
        VolumeRequest::List => reply(caller, service.with_exports(|exports| exports.report())),
        VolumeRequest::Serve { name, export } => {
            reply(caller, service.with_exports(|exports| exports.serve(&name, export)));
        }
        VolumeRequest::Unserve { name, force } => {
            reply(caller, service.with_exports(|exports| exports.unserve(&name, force)));
        }
    }
}
