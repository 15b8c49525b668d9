//! The calls in SPDK's configuration, each of which is either taken by a reader or listed.

use crate::import::notes::Notes;
use crate::import::source::Node;

/// Calls that only tune SPDK itself, besides those whose names end as in `TUNING_ENDINGS`.
const TUNING: &[&str] = &[
    "accel_assign_opc",
    "accel_set_driver",
    "bdev_enable_histogram",
    "bdev_examine",
    "bdev_nvme_set_hotplug",
    "bdev_nvme_set_multipath_policy",
    "bdev_wait_for_examine",
    "framework_set_scheduler",
    "nvmf_set_crdt",
    "nvmf_set_max_subsystems",
    "vmd_enable",
];
const TUNING_ENDINGS: &[&str] = &["_set_options", "_set_opts", "_scan_accel_module"];

#[derive(Clone)]
pub struct Call<'a> {
    pub method: String,
    pub params: Node<'a>,
}

/// Those that have not been taken.
pub struct Calls<'a>(Vec<Call<'a>>);

impl<'a> Calls<'a> {
    pub fn read(root: Node<'a>) -> Self {
        let mut calls = Vec::new();
        for part in root.get("subsystems").items() {
            part.get("subsystem").dismiss();
            // Calls may be gathered in batches.
            for node in part.get("config").items().flat_map(Node::one_or_many) {
                let Some(method) = node.get("method").text() else { continue };
                node.name(format!("the call {method}"));
                calls.push(Call { method, params: node.get("params") });
            }
        }
        Self(calls)
    }

    pub fn take_if(&mut self, wanted: impl Fn(&str) -> bool) -> Vec<Call<'a>> {
        self.0.extract_if(.., |call| wanted(&call.method)).collect()
    }

    /// The parameters of each, in order.
    pub fn take(&mut self, method: &str) -> Vec<Node<'a>> {
        self.take_if(|own| own == method).into_iter().map(|call| call.params).collect()
    }

    pub fn list_the_rest(self, notes: &mut Notes) {
        for Call { method, params } in self.0 {
            params.dismiss();
            if TUNING.contains(&method.as_str())
                || TUNING_ENDINGS.iter().any(|ending| method.ends_with(ending))
            {
                params.tuning(&method);
            } else if let Some(nqn) = params.get("nqn").text() {
                notes.add(nqn, format!("the call {method}"));
            } else {
                notes.add(format!("the call {method}"), "nvmeofd has nothing like it");
            }
        }
    }
}
