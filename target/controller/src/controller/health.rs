//! Requests for a whole controller's SMART page. That means asking after every attached store, so
//! one query runs at a time, and the requests that came meanwhile share the next.

use nvme::log::GetLogPage;

use crate::action::Tag;

#[derive(Default)]
pub struct HealthRequests {
    query_runs: bool,
    waiting: Vec<(Tag, GetLogPage)>,
}

impl HealthRequests {
    pub fn add(&mut self, tag: Tag, get: GetLogPage) {
        self.waiting.push((tag, get));
    }

    /// The requests to start a query for, if one may start.
    pub fn start_query(&mut self) -> Option<Vec<(Tag, GetLogPage)>> {
        if self.query_runs || self.waiting.is_empty() {
            return None;
        }
        self.query_runs = true;
        Some(std::mem::take(&mut self.waiting))
    }

    pub fn query_ended(&mut self) {
        self.query_runs = false;
    }
}
