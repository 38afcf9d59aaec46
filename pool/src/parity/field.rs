//! Arithmetic in GF(2^8), where addition is XOR.

const POLYNOMIAL: u16 = 0x11d;
/// The number of non-zero elements, all of which are powers of two.
const ORDER: usize = 255;

/// Two periods long, so that the sum of two logarithms is an index.
static POWERS: [u8; 2 * ORDER] = {
    let mut powers = [1; 2 * ORDER];
    let mut exponent = 1;
    while exponent < powers.len() {
        let doubled = (powers[exponent - 1] as u16) << 1;
        powers[exponent] = if doubled > 0xff { doubled ^ POLYNOMIAL } else { doubled } as u8;
        exponent += 1;
    }
    powers
};

static LOGARITHMS: [u8; 256] = {
    let mut logarithms = [0; 256];
    let mut exponent = 0;
    while exponent < ORDER {
        logarithms[POWERS[exponent] as usize] = exponent as u8;
        exponent += 1;
    }
    logarithms
};

/// For each factor, its products with every low nibble and with every high nibble of a byte.
/// Multiplication distributes, so a byte's product is the sum of one entry from each.
pub(super) static NIBBLE_PRODUCTS: [[[u8; 16]; 2]; 256] = {
    let mut products = [[[0; 16]; 2]; 256];
    let mut entry = 0;
    while entry < 256 * 16 {
        let (factor, nibble) = (entry / 16, entry % 16);
        products[factor][0][nibble] = multiply(factor as u8, nibble as u8);
        products[factor][1][nibble] = multiply(factor as u8, (nibble as u8) << 4);
        entry += 1;
    }
    products
};

pub(super) fn power_of_two(exponent: usize) -> u8 {
    POWERS[exponent % ORDER]
}

pub(super) const fn multiply(left: u8, right: u8) -> u8 {
    if left == 0 || right == 0 {
        return 0;
    }
    POWERS[LOGARITHMS[left as usize] as usize + LOGARITHMS[right as usize] as usize]
}

pub(super) fn inverse(value: u8) -> u8 {
    assert_ne!(value, 0);
    POWERS[ORDER - usize::from(LOGARITHMS[usize::from(value)])]
}
