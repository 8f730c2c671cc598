//! Cuts a list of clusters into objects of bounded size that are written one at a time.

use std::collections::{BTreeMap, BTreeSet};

/// What Open Cluster Management and SIG-Multicluster allow in one object.
const PAGE_SIZE: usize = 100;

/// The clusters on each page, by its number from 1.
pub(super) type Pages = BTreeMap<u32, Vec<String>>;

/// A cluster never leaves its page, so it stays listed in whatever order the pages are written,
/// and however few of the writes land. Page 1 always exists; a later page that empties is left out.
pub(super) fn paginate(current: &Pages, chosen: &[&str]) -> Pages {
    let mut homeless: BTreeSet<&str> = chosen.iter().copied().collect();
    let mut pages = current.clone();
    for page in pages.values_mut() {
        page.retain(|cluster| homeless.remove(cluster.as_str()));
    }
    for number in 1.. {
        let page = pages.entry(number).or_default();
        while page.len() < PAGE_SIZE
            && let Some(cluster) = homeless.pop_first()
        {
            page.push(cluster.to_owned());
        }
        page.sort();
        if homeless.is_empty() {
            break;
        }
    }
    pages.retain(|number, page| *number == 1 || !page.is_empty());
    pages
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_that_stays_chosen_stays_on_its_page() {
        let names: Vec<String> = (0..400).map(|index| format!("c{index:03}")).collect();
        let mut random = fastrand::Rng::with_seed(24);
        let mut pages = Pages::new();
        for _ in 0..100 {
            let odds = random.f32();
            let chosen: Vec<&str> =
                names.iter().map(String::as_str).filter(|_| random.f32() < odds).collect();
            let next = paginate(&pages, &chosen);

            let mut listed: Vec<_> = next.values().flatten().collect();
            listed.sort();
            assert_eq!(listed, chosen);
            assert!(next.values().all(|page| page.len() <= PAGE_SIZE));
            for (number, page) in &pages {
                let mut staying =
                    page.iter().filter(|cluster| listed.binary_search(cluster).is_ok());
                assert!(staying.all(|cluster| next[number].contains(cluster)));
            }
            pages = next;
        }
        assert_eq!(paginate(&pages, &[]), Pages::from([(1, Vec::new())]));
    }
}
