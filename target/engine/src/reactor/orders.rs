//! The control plane's orders, and the lives of hosts, disks and nexuses.

use std::sync::Arc;

use controller::io::Access;
use controller::{Attachment, ControllerId, Geometry, Tag};
use nvme::{Direction, Nsid, Status};

use super::intake::Data;
use super::request::{NONE, Role, State};
use super::state::{Core, Disk, Host, NOBODY, Nexus};
use crate::limiter::Limiter;
use crate::message::{Order, Report};
use crate::pool::Class;
use crate::*;

impl<P: Platform> Core<P> {
    pub(super) fn obey(&mut self, order: Order) {
        match order {
            Order::Complete { tag, status, result, data } => {
                self.complete(tag, status, result, data)
            }
            Order::Connected { queue, qid, entries, sq_flow_control } => {
                if let Some(q) = self.find_queue(queue) {
                    let queue = &mut self.queues[q];
                    (queue.qid, queue.entries, queue.head) = (qid.0, entries, 1);
                    queue.head_mask = if sq_flow_control { 0 } else { u16::MAX };
                }
            }
            Order::Serve(queue, controller) => {
                if let Some((q, &h)) = self.find_queue(queue).zip(self.host_ids.get(&controller)) {
                    self.queues[q].host = h;
                }
            }
            Order::Close(queue) => {
                self.find_queue(queue).into_iter().for_each(|q| self.close(q));
                self.report(Report::Closed(queue));
            }
            Order::AddController(id, deadline_ns) => {
                let host = Host { id: Some(id), deadline_ns, references: 1, ..Host::default() };
                self.host_ids.insert(id, self.hosts.insert(host));
            }
            Order::RemoveController(id) => self.remove_host(id),
            Order::Attach(id, changes) => self.attach(id, &changes),
            Order::LimitController(id, limiter) => {
                if let Some(&h) = self.host_ids.get(&id) {
                    self.hosts[h].limiter = limiter;
                    self.forget_start_times();
                }
            }
            Order::SetVolume(backing, geometry, limiter) => {
                self.set_disk(backing, geometry, limiter)
            }
            Order::RemoveVolume(volume) => {
                self.find_disk(volume).into_iter().for_each(|d| self.drop_disk(d))
            }
            Order::Raise { barrier, volume, extent } => self.raise(barrier, volume, extent),
            Order::Lift(volume) => self.lift(volume),
            Order::Grant(r, in_time) => self.barrier_granted(r, in_time),
            Order::Abort(volume, controllers) => self.abort(volume, &controllers),
            Order::Recheck => self.disks.indexes().for_each(|d| self.regate(d)),
            Order::JobDone(r, result) => {
                self.disk_done(r, result.map_or_else(|errno| -errno, |()| 0), 0)
            }
            Order::Count(_) => unreachable!("the reactor counts, since its transports take part"),
        }
    }

    fn complete(&mut self, tag: Tag, status: Status, result: u64, data: Vec<u8>) {
        // Closing a queue has already ended its forwarded commands.
        if self.find_queue(tag.queue).is_none_or(|q| self.queues[q].closed) {
            return;
        }
        let (r, request) = (tag.slot, &mut self.requests[tag.slot]);
        assert_eq!(request.state, State::Forwarded);
        self.forwarded -= 1;
        (request.role, request.state, request.result) = (Role::Reply, State::Waiting, result);
        let length = request.data.length;
        if !status.is_success() || length == 0 || request.command.direction() != Direction::ToHost {
            return self.respond(r, status);
        }
        (request.class, request.sends_data) = (Some(Class::holding(length)), true);
        self.replies.insert(r, data);
        self.admit_or_wait(r, Data::Apart);
    }

    fn attach(&mut self, id: ControllerId, changes: &[(Nsid, Option<Attachment>)]) {
        let Some(&h) = self.host_ids.get(&id) else { return };
        let mut replaced = false;
        for &(nsid, attachment) in changes {
            let (table, index) = (&mut self.hosts[h].nexuses, nsid.get() as usize);
            table.resize(table.len().max(index + 1), NONE);
            let mut n = table[index];
            let disk =
                attachment.map(|a| a.volume.and_then(|v| self.find_disk(v)).unwrap_or(NOBODY));
            if n != NONE && disk != Some(self.nexuses[n].disk) {
                let status = match disk {
                    Some(NOBODY) => Status::ANA_INACCESSIBLE,
                    Some(_) => Status::NAMESPACE_NOT_READY,
                    None => Status::INVALID_NAMESPACE,
                };
                self.detach(n, status);
                (n, replaced) = (NONE, true);
            }
            if let Some((attachment, d)) = attachment.zip(disk) {
                n = if n == NONE { self.add_nexus(h, d) } else { n };
                self.nexuses[n].access = attachment.access;
            }
            self.hosts[h].nexuses[index] = n;
        }
        if replaced {
            // They may be waiting behind a stalled disk, and the host can try them elsewhere.
            for (lost, status) in
                [(true, Status::ANA_INACCESSIBLE), (false, Status::NAMESPACE_NOT_READY)]
            {
                self.fail_early(status, |core, r| {
                    let nexus = &core.nexuses[core.requests[r].nexus];
                    nexus.detached && lost == (nexus.access.read == Status::ANA_INACCESSIBLE)
                });
            }
        }
    }

    pub(super) fn add_nexus(&mut self, host: u32, disk: u32) -> u32 {
        self.hosts[host].references += 1;
        self.disks[disk].references += 1;
        self.waiting.reserve(self.nexuses.indexes().len() + 1);
        self.nexuses.insert(Nexus { host, disk, ..Nexus::default() })
    }

    pub(super) fn detach(&mut self, n: u32, status: Status) {
        (self.nexuses[n].access, self.nexuses[n].detached) = (Access::refused(status), true);
        self.collect_nexus(n);
    }

    pub(super) fn collect_nexus(&mut self, n: u32) {
        if self.nexuses[n].detached && self.nexuses[n].requests == 0 {
            let nexus = self.nexuses.remove(n);
            self.disks[nexus.disk].past.add(&nexus.totals());
            self.drop_host(nexus.host);
            self.drop_disk(nexus.disk);
        }
    }

    fn remove_host(&mut self, id: ControllerId) {
        let Some(h) = self.host_ids.remove(&id) else { return };
        for n in std::mem::take(&mut self.hosts[h].nexuses) {
            if n != NONE {
                self.detach(n, Status::ABORTED_SQ_DELETION);
            }
        }
        self.drop_host(h);
    }

    fn drop_host(&mut self, h: u32) {
        self.hosts[h].references -= 1;
        if self.hosts[h].references == 0 {
            self.hosts.remove(h);
        }
    }

    fn set_disk(
        &mut self,
        backing: Arc<Backing>,
        geometry: Geometry,
        limiter: Option<Arc<Limiter>>,
    ) {
        let d = self.find_disk(backing.id).unwrap_or_else(|| {
            let (id, medium) = (backing.id, backing.medium);
            let d = self.disks.insert(Disk { backing, medium, references: 1, ..Disk::default() });
            self.ring.attach(d, &self.disks[d].backing);
            self.disk_ids.insert(id, d);
            d
        });
        (self.disks[d].geometry, self.disks[d].limiter) = (geometry, limiter);
        self.forget_start_times();
    }

    fn drop_disk(&mut self, d: u32) {
        self.disks[d].references -= 1;
        if self.disks[d].references == 0 {
            let backing = self.disks.remove(d).backing;
            self.disk_ids.remove(&backing.id);
            self.ring.detach(d);
            self.report(Report::Retired(backing));
        }
    }

    /// A new limit must not wait out a time that the old one gave.
    fn forget_start_times(&mut self) {
        self.waiting.iter().for_each(|&n| self.nexuses[n].start_at_ns = None);
        self.retry_at_ns = 0;
    }

    pub(super) fn count(&mut self, ticket: u64, receives_posted: u64) {
        // So a nexus that is used between two counts has a latency to show for it.
        self.nexuses.indexes().for_each(|n| self.nexuses[n].sampler.time_next());
        let past = self.disk_ids.iter().map(|(&id, &d)| (None, id, self.disks[d].past.clone()));
        let nexuses = self.nexuses.indexes().map(|n| &self.nexuses[n]).filter(|n| n.disk != NOBODY);
        let live =
            nexuses.map(|n| (self.hosts[n.host].id, self.disks[n.disk].backing.id, n.totals()));
        let usage = PoolUsage {
            pool_bytes: self.pool.memory().bytes() as u64,
            buffers_in_use: self.pool.taken() - receives_posted,
            receives_posted,
            queues: self.queues.occupied() as u64,
            commands: self.requests.in_use() as u64,
        };
        self.report(Report::Counted(ticket, past.chain(live).collect(), usage));
    }
}
