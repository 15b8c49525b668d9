//! Makes a draft one that we can serve. Where it must choose, no host gains access to any data.

mod hosts;
mod listeners;
mod namespaces;

use std::collections::HashSet;

use nvme::{Cntlid, Nqn};

use super::draft::{Draft, Listeners, Subsystem};
use super::notes::Notes;
use super::text::{holds_key, is_nqn};

const SERIAL_BYTES: usize = 20;
const MODEL_BYTES: usize = 40;

pub fn fit(draft: &mut Draft) -> Listeners {
    let mut seen = HashSet::new();
    draft.subsystems.retain(|Subsystem { nqn, .. }| {
        let fault = if !is_nqn(nqn) || nqn == Nqn::DISCOVERY {
            "this cannot be a subsystem's name, so it is left out with its namespaces"
        } else if !seen.insert(nqn.clone()) {
            "a second subsystem of this name, with its namespaces"
        } else {
            return true;
        };
        draft.notes.add(format!("subsystem `{nqn}`"), fault);
        false
    });
    draft.subsystems.iter_mut().for_each(|subsystem| identity(subsystem, &mut draft.notes));
    listeners::resolve_wildcards(draft);
    namespaces::fit(draft);
    let listeners = listeners::gather(draft);
    hosts::fit(draft);
    draft.referrals.sort();
    draft.referrals.dedup();
    listeners
}

fn identity(subsystem: &mut Subsystem, notes: &mut Notes) {
    let Subsystem { nqn, serial, model, cntlid_min, cntlid_max, .. } = subsystem;
    for (key, field, most) in [("serial", serial, SERIAL_BYTES), ("model", model, MODEL_BYTES)] {
        let Some(given) = field.take() else { continue };
        if !given.bytes().all(|byte| (b' '..=b'~').contains(&byte)) || holds_key(&given) {
            notes.add(&nqn, format!("its {key}, which is not plain ASCII; hosts will see another"));
            continue;
        }
        let kept = given[..given.len().min(most)].trim();
        if kept != given.trim_end() {
            notes.add(&nqn, format!("all of its {key}, which is cut to `{kept}`"));
        }
        *field = (!kept.is_empty()).then(|| kept.into());
    }
    let (least, most) = (cntlid_min.unwrap_or(1), cntlid_max.unwrap_or(Cntlid::MAX.into()));
    let valid = 1 <= least && least <= most && most <= Cntlid::MAX.into();
    if !valid {
        notes.add(&nqn, format!("the controller IDs {least} to {most}, which are no valid range"));
    }
    *cntlid_min = cntlid_min.filter(|&id| valid && id != 1);
    *cntlid_max = cntlid_max.filter(|&id| valid && id != u64::from(Cntlid::MAX));
}
