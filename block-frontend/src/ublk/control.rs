//! Commands to the driver, through `/dev/ublk-control`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;

use io_uring::types::Fd;
use io_uring::{IoUring, cqueue, opcode, squeue};
use zerocopy::IntoBytes;

use super::abi::{self, ControlCommand, DeviceInfo};
use crate::error::{Error, Explain, Result};

const PATH: &str = "/dev/ublk-control";

pub struct Control(File);

impl Control {
    pub fn open() -> Result<Self> {
        match File::options().read(true).write(true).open(PATH) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(Error::missing_driver("ublk", "ublk_drv"))
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Error(
                "ublk needs a pool imported by root; `cenote serve nbd` does not".to_owned(),
            )),
            opened => opened.map(Self).cannot(format_args!("open {PATH}")),
        }
    }

    /// The driver reads `buffer`, fills it, or both.
    pub fn send(&self, code: u32, number: u32, argument: u64, buffer: &mut [u8]) -> io::Result<()> {
        let command = ControlCommand {
            number,
            queue: abi::NO_QUEUE,
            buffer_bytes: buffer.len() as u16,
            buffer: buffer.as_mut_ptr().expose_provenance() as u64,
            argument,
            reserved: 0,
        };
        let mut bytes = [0; 80];
        command.write_to_prefix(&mut bytes).expect("a command fits an entry");
        let entry = opcode::UringCmd80::new(Fd(self.0.as_raw_fd()), code).cmd(bytes).build();
        let mut ring = IoUring::<squeue::Entry128, cqueue::Entry>::builder().build(2)?;
        // SAFETY: `buffer` is borrowed until the command has completed, or was never taken.
        unsafe { ring.submission().push(&entry) }.expect("the ring is empty");
        loop {
            let entered = ring.submit_and_wait(1);
            if let Some(completion) = ring.completion().next() {
                let result = completion.result();
                return if result < 0 {
                    Err(io::Error::from_raw_os_error(-result))
                } else {
                    Ok(())
                };
            }
            if !ring.submission().is_empty() {
                entered?;
            }
        }
    }

    pub fn info(&self, number: u32) -> io::Result<DeviceInfo> {
        let mut info = DeviceInfo::default();
        self.send(abi::GET_INFO, number, 0, info.as_mut_bytes()).map(|()| info)
    }

    /// Kernels before 6.11 make this wait until every program has closed the device.
    pub fn delete(&self, number: u32) -> io::Result<()> {
        self.send(abi::DELETE_WITHOUT_WAITING, number, 0, &mut [])
            .or_else(|_| self.send(abi::DELETE, number, 0, &mut []))
    }
}
