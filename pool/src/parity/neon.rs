//! The parity kernel for aarch64.
#![allow(unsafe_code)]

use std::arch::aarch64::*;

use zerocopy::transmute;

use super::field::NIBBLE_PRODUCTS;
use super::kernel::{self, Arithmetic, Job, Kernel};

pub(super) const NEON: Kernel = Kernel {
    try_run: |job| {
        // SAFETY: called only once the instructions have been detected.
        std::arch::is_aarch64_feature_detected!("neon").then(|| unsafe { run_neon(job) }).is_some()
    },
};

#[target_feature(enable = "neon")]
fn run_neon(job: &mut Job<'_, '_>) {
    kernel::run(Neon, job);
}

/// Made only by [`run_neon`].
#[derive(Clone, Copy)]
struct Neon;

impl Arithmetic for Neon {
    type Vector = [uint8x16_t; 4];

    #[inline(always)]
    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        // SAFETY: `self` proves that the instructions exist.
        std::array::from_fn(|index| unsafe { veorq_u8(left[index], right[index]) })
    }

    #[inline(always)]
    fn multiply(self, vector: Self::Vector, factor: u8) -> Self::Vector {
        let [low, high]: [uint8x16_t; 2] = transmute!(NIBBLE_PRODUCTS[usize::from(factor)]);
        // SAFETY: `self` proves that the instructions exist.
        vector.map(|bytes| unsafe {
            let of_low = vqtbl1q_u8(low, vandq_u8(bytes, vdupq_n_u8(15)));
            veorq_u8(of_low, vqtbl1q_u8(high, vshrq_n_u8::<4>(bytes)))
        })
    }
}
