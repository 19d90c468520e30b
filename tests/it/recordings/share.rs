//! Which recordings a schedule delivers to a store.

use super::case::Case;
use crate::rig::{Result, Store};

const SHARES: usize = 4;

/// All that can be reconstructed. But ClickHouse's engine takes half a second of CPU for each, so there the eight
/// schedules take turns at a quarter, and each recording meets two of them. `DELTALINE_TEST_SEEDS` gives it all.
pub fn cases(store: &Store, turn: usize) -> Result<Vec<Case>> {
    let takes_all = !matches!(store, Store::ClickHouse(_)) || std::env::var_os("DELTALINE_TEST_SEEDS").is_some();
    let cases = Case::all()?.into_iter().filter(|case| case.is_reconstructible).enumerate();
    Ok(cases.filter(|(index, _)| takes_all || index % SHARES == turn % SHARES).map(|(_, case)| case).collect())
}
