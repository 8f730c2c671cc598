//! Loops over columns of nodes. Each is compiled for several instruction sets, and the widest
//! that the processor has is chosen at run time, so the binary stays portable.

use multiversion::multiversion;

/// The nodes in one word of a [`NodeSet`](crate::cluster::state::NodeSet).
pub(crate) const BLOCK: usize = usize::BITS as usize;

macro_rules! vectorised {
    ($($function:item)*) => {$(
        #[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
        $function
    )*};
}

vectorised! {
    pub(crate) fn largest(amounts: &[i64]) -> i64 {
        amounts.iter().copied().fold(i64::MIN, i64::max)
    }

    /// Gives a bit for each of a block's nodes that has `amount` free, and the least that any has.
    pub(crate) fn with_room(free: &[i64], amount: i64) -> (usize, i64) {
        let bits = free.iter().enumerate().map(|(at, free)| usize::from(*free >= amount) << at);
        (bits.fold(0, |word, bit| word | bit), free.iter().copied().fold(i64::MAX, i64::min))
    }

    /// Clears the bits of the nodes whose amount is `bound` or more.
    pub(crate) fn keep_below(amounts: &[i64], bound: i64, words: &mut [usize]) {
        for (block, word) in amounts.as_chunks::<BLOCK>().0.iter().zip(words) {
            let bits = block.iter().enumerate().map(|(at, it)| usize::from(*it < bound) << at);
            *word &= bits.fold(0, |word, bit| word | bit);
        }
    }

    /// The largest amount among the nodes in `words`, or 0.
    pub(crate) fn largest_among(amounts: &[i64], words: &[usize]) -> i64 {
        let mut largest = 0;
        for (block, word) in amounts.as_chunks::<BLOCK>().0.iter().zip(words) {
            for (offset, amount) in block.iter().enumerate() {
                largest = largest.max(if word >> offset & 1 == 1 { *amount } else { 0 });
            }
        }
        largest
    }

    /// Lowers each of `copies` to how often `amount` goes into the node's `free`.
    pub(crate) fn limit_copies(copies: &mut [f64], free: &[f64], amount: f64) {
        for (copies, free) in copies.iter_mut().zip(free) {
            let quotient = free / amount;
            *copies = if quotient < *copies { quotient } else { *copies };
        }
    }

    /// The whole parts of `copies`, which are below 2³², summed over the nodes in `words`.
    pub(crate) fn sum_copies(copies: &[f64], words: &[usize]) -> u64 {
        // Added to this, a whole number is the float's low bits. A cast would not be vectorised.
        const SHIFT: f64 = (1_u64 << 52) as f64;
        let mut sum = 0;
        for (block, word) in copies.chunks(BLOCK).zip(words) {
            for (offset, copies) in block.iter().enumerate() {
                let rounded = copies + SHIFT;
                let whole = rounded.to_bits() - SHIFT.to_bits() - u64::from(rounded - SHIFT > *copies);
                sum += if word >> offset & 1 == 1 { whole } else { 0 };
            }
        }
        sum
    }

    /// On how many of the nodes in `words` this resource is what limits `copies`.
    pub(crate) fn count_limited(copies: &[f64], free: &[f64], amount: f64, words: &[usize]) -> usize {
        let mut count = 0;
        for ((copies, free), word) in copies.chunks(BLOCK).zip(free.chunks(BLOCK)).zip(words) {
            for (offset, (copies, free)) in copies.iter().zip(free).enumerate() {
                count += word >> offset & usize::from(free / amount <= *copies);
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::state::NodeSet;

    #[test]
    fn the_scans_agree_with_integer_arithmetic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (count, most) = (random.usize(1..300), 1 << random.u8(1..=52));
            let nodes: NodeSet = (0..count).filter(|_| random.bool()).collect();
            let free: Vec<i64> = (0..count).map(|_| random.i64(0..=most)).collect();
            let (amount, cap) = (random.i64(1..=most) / random.i64(1..50) + 1, random.i64(0..40));
            let floats: Vec<f64> = free.iter().map(|free| *free as f64).collect();
            let mut copies = vec![cap as f64; count];
            limit_copies(&mut copies, &floats, amount as f64);

            let expected: i64 = nodes.ones().map(|node| cap.min(free[node] / amount)).sum();
            assert_eq!(sum_copies(&copies, nodes.as_slice()), expected as u64);
            let limited = nodes.ones().filter(|node| free[*node] <= cap * amount).count();
            assert_eq!(count_limited(&copies, &floats, amount as f64, nodes.as_slice()), limited);
            assert_eq!(Some(&largest(&free)), free.iter().max());

            let (mut blocks, mut below) = (free.clone(), nodes.clone());
            blocks.resize(count.next_multiple_of(BLOCK), i64::MIN);
            keep_below(&blocks, amount, below.as_mut_slice());
            assert!(below.ones().eq(nodes.ones().filter(|node| free[*node] < amount)));
            let most = nodes.ones().map(|node| free[node]).fold(0, i64::max);
            assert_eq!(largest_among(&blocks, nodes.as_slice()), most);
        }
    }
}
