//! Parity kernels for x86-64.
#![allow(unsafe_code)]

use std::arch::x86_64::*;

use zerocopy::transmute;

use super::field::{self, NIBBLE_PRODUCTS};
use super::kernel::{self, Arithmetic, Job, Kernel};

pub(super) const AVX2: Kernel = Kernel {
    try_run: |job| {
        // SAFETY: called only once the instructions have been detected.
        is_x86_feature_detected!("avx2").then(|| unsafe { run_avx2(job) }).is_some()
    },
};

pub(super) const GFNI: Kernel = Kernel {
    try_run: |job| {
        let present = is_x86_feature_detected!("gfni") && is_x86_feature_detected!("avx512bw");
        // SAFETY: called only once the instructions have been detected.
        present.then(|| unsafe { run_gfni(job) }).is_some()
    },
};

#[target_feature(enable = "avx2")]
fn run_avx2(job: &mut Job<'_, '_>) {
    kernel::run(Avx2, job);
}

#[target_feature(enable = "gfni,avx512bw")]
fn run_gfni(job: &mut Job<'_, '_>) {
    kernel::run(Gfni, job);
}

/// Made only by [`run_avx2`].
#[derive(Clone, Copy)]
struct Avx2;

impl Arithmetic for Avx2 {
    type Vector = [__m256i; 2];

    #[inline(always)]
    fn add(self, left: Self::Vector, right: Self::Vector) -> Self::Vector {
        // SAFETY: `self` proves that the instructions exist.
        unsafe { [_mm256_xor_si256(left[0], right[0]), _mm256_xor_si256(left[1], right[1])] }
    }

    #[inline(always)]
    fn multiply(self, mut vector: Self::Vector, factor: u8) -> Self::Vector {
        let [low, high]: [__m128i; 2] = transmute!(NIBBLE_PRODUCTS[usize::from(factor)]);
        // SAFETY: `self` proves that the instructions exist.
        unsafe {
            let (low, high) = (_mm256_broadcastsi128_si256(low), _mm256_broadcastsi128_si256(high));
            let nibble = _mm256_set1_epi8(15);
            for half in &mut vector {
                let shifted = _mm256_srli_epi64::<4>(*half);
                *half = _mm256_xor_si256(
                    _mm256_shuffle_epi8(low, _mm256_and_si256(*half, nibble)),
                    _mm256_shuffle_epi8(high, _mm256_and_si256(shifted, nibble)),
                );
            }
        }
        vector
    }
}

/// Multiplication by each factor as an 8x8 bit matrix, whose byte `7 - n` selects the input bits
/// that sum to output bit `n`. GFNI's own multiply is tied to another polynomial.
static MATRICES: [u64; 256] = {
    let mut matrices = [0; 256];
    let mut entry = 0;
    while entry < 256 * 64 {
        let (factor, output, input) = (entry / 64, entry / 8 % 8, entry % 8);
        let bit = field::multiply(factor as u8, 1 << input) >> output & 1;
        matrices[factor] |= (bit as u64) << (8 * (7 - output) + input);
        entry += 1;
    }
    matrices
};

/// Made only by [`run_gfni`].
#[derive(Clone, Copy)]
struct Gfni;

impl Arithmetic for Gfni {
    type Vector = __m512i;

    #[inline(always)]
    fn add(self, left: __m512i, right: __m512i) -> __m512i {
        // SAFETY: `self` proves that the instructions exist.
        unsafe { _mm512_xor_si512(left, right) }
    }

    #[inline(always)]
    fn multiply(self, vector: __m512i, factor: u8) -> __m512i {
        let matrix = MATRICES[usize::from(factor)].cast_signed();
        // SAFETY: `self` proves that the instructions exist.
        unsafe { _mm512_gf2p8affine_epi64_epi8::<0>(vector, _mm512_set1_epi64(matrix)) }
    }
}
