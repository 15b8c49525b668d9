//! Requests for a SMART page. Each query goes to every reactor, so one runs at a time for a page,
//! and the requests that came meanwhile share the next.

use std::collections::BTreeMap;

use nvme::Nsid;
use nvme::log::GetLogPage;

use crate::action::Tag;

/// By namespace, where `None` is the whole controller. A page is here while its query runs.
#[derive(Default)]
pub struct HealthRequests(BTreeMap<Option<Nsid>, Query>);

struct Query {
    served: Vec<(Tag, GetLogPage)>,
    /// They came too late for its figures.
    waiting: Vec<(Tag, GetLogPage)>,
}

impl HealthRequests {
    /// True if a query must start now.
    #[must_use]
    pub fn add(&mut self, nsid: Option<Nsid>, tag: Tag, get: GetLogPage) -> bool {
        if let Some(query) = self.0.get_mut(&nsid) {
            query.waiting.push((tag, get));
            return false;
        }
        self.0.insert(nsid, Query { served: vec![(tag, get)], waiting: Vec::new() });
        true
    }

    /// Returns the requests to answer, and whether another query must start now.
    pub fn query_ended(&mut self, nsid: Option<Nsid>) -> (Vec<(Tag, GetLogPage)>, bool) {
        let Some(Query { served, waiting }) = self.0.remove(&nsid) else {
            return (Vec::new(), false);
        };
        let again = !waiting.is_empty();
        self.0.extend(again.then(|| (nsid, Query { served: waiting, waiting: Vec::new() })));
        (served, again)
    }
}
