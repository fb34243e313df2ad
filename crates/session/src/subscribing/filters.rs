//! The filters that we want, those that the broker has, and the requests that close the difference.

use std::collections::{BTreeMap, BTreeSet};

use model::error::Result;
use model::topic;

use crate::codec::{Encoder, SubscribeOptions};
use crate::workarounds::AWS_FILTERS_PER_PACKET;
use crate::{Change, SavedFilters};

/// Packet ids from here on are never used for messages.
pub const FIRST_SUBSCRIBE_ID: u16 = 65_000;
/// A filter over which the broker has hung up this often counts as refused.
const MOST_HANG_UPS: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum FilterRequest {
    Subscribe { send_retained: bool },
    Unsubscribe,
}

#[derive(Default)]
pub struct Filters {
    pub qos: u8,
    pub wanted: BTreeSet<String>,
    /// These three are the `SavedFilters`.
    pub known: BTreeMap<String, u32>,
    pub confirmed: BTreeMap<String, (u8, u8)>,
    ending: BTreeSet<String>,
    is_changed: bool,
    last_subscription_id: u32,
    /// With the reason. They are left alone until the next retry.
    pub refused: BTreeMap<String, String>,
    /// The filters that were unanswered when a connection ended, and how often one was so alone.
    suspects: BTreeMap<String, u8>,
    /// The filters that are known to be in force on this connection, with their granted QoS.
    pub subscribed: BTreeMap<String, u8>,
    /// Those that the broker may have dropped already, because an UNSUBSCRIBE went unanswered.
    maybe_ended: BTreeSet<String>,
    /// The filters in force that share a topic with another, and their identifiers.
    pub overlapping: Vec<(String, usize)>,
    unsent: Vec<String>,
    unanswered: BTreeMap<u16, Vec<String>>,
}

impl Filters {
    pub fn new(qos: u8, SavedFilters { known, confirmed, ending }: SavedFilters) -> Self {
        let last_subscription_id = known.values().copied().max().unwrap_or(0);
        Self { qos, known, confirmed, ending, last_subscription_id, ..Self::default() }
    }

    pub fn connected(&mut self, is_resumed: bool) {
        if !is_resumed {
            self.forget_all();
        }
        self.maybe_ended = self.ending.clone();
        self.find_overlaps();
    }

    pub fn forget_all(&mut self) {
        self.is_changed |= !std::mem::take(&mut self.known).is_empty();
        self.confirmed.clear();
        self.ending.clear();
        self.last_subscription_id = 0;
    }

    pub fn doubt_all(&mut self) {
        self.is_changed |= !std::mem::take(&mut self.confirmed).is_empty();
    }

    pub fn may_have_ended_any(&self) -> bool {
        !self.maybe_ended.is_empty()
    }

    /// Returns the filter that now counts as refused, if the connections keep ending over one.
    pub fn disconnected(&mut self, was_subscribing: bool) -> Option<String> {
        let unanswered: Vec<String> = std::mem::take(&mut self.unanswered).into_values().flatten().collect();
        (self.subscribed, self.unsent) = Default::default();
        let is_alone = unanswered.len() == 1;
        unanswered.into_iter().filter(|_| was_subscribing).fold(None, |_, filter| {
            let hang_ups = self.suspects.entry(filter.clone()).or_default();
            *hang_ups = hang_ups.saturating_add(is_alone.into());
            (*hang_ups >= MOST_HANG_UPS).then_some(filter)
        })
    }

    pub fn first_unanswered(&self) -> Option<&[String]> {
        self.unanswered.values().next().map(Vec::as_slice)
    }

    pub fn unwanted(&self) -> impl Iterator<Item = &String> {
        self.known.keys().filter(|filter| !self.wanted.contains(*filter))
    }

    /// Whether the broker had this filter, at our QoS, when we last heard from it.
    pub fn is_confirmed(&self, filter: &str) -> bool {
        self.confirmed.get(filter).is_some_and(|(asked, _)| *asked == self.qos)
    }

    /// Notes, for the next commit, that these are about to be subscribed and unsubscribed.
    pub fn announce(&mut self, added: &[String], removed: &[String]) {
        let needs_id = |filter: &&String| {
            self.known.get(*filter).is_none_or(|id| *id == 0) || self.ending.contains(*filter)
        };
        let new: Vec<&String> = added.iter().filter(needs_id).collect();
        // Filters share an identifier, and so a packet, unless they overlap.
        let (first_id, overlapping) =
            (self.last_subscription_id + 1, topic::overlapping(new.iter().copied()));
        for filter in new {
            let id = if overlapping.contains(filter) {
                self.last_subscription_id.max(first_id) + 1
            } else {
                first_id
            };
            self.last_subscription_id = self.last_subscription_id.max(id);
            self.known.insert(filter.clone(), id);
            self.is_changed = true;
        }
        let doubtful: Vec<&String> =
            added.iter().filter(|filter| !self.is_confirmed(filter)).chain(removed).collect();
        for filter in doubtful {
            self.is_changed |= self.confirmed.remove(filter).is_some();
        }
        for filter in added {
            self.ending.remove(filter);
            self.maybe_ended.remove(filter);
        }
        for filter in removed {
            self.is_changed |= self.ending.insert(filter.clone());
        }
        self.find_overlaps();
    }

    /// For filters that are wanted again before their UNSUBSCRIBE has left.
    pub fn cancel_unneeded_removals(&mut self) {
        let kept = self
            .ending
            .intersection(&self.wanted)
            .filter_map(|filter| Some((filter.clone(), *self.subscribed.get(filter)?)));
        for (filter, qos) in kept.collect::<Vec<_>>() {
            self.ending.remove(&filter);
            self.note_granted(filter, qos);
        }
    }

    fn find_overlaps(&mut self) {
        // A shared subscription gets other messages than a plain one does, so their copies are never paired.
        let is_all_shared = self.known.keys().all(|filter| topic::is_shared(filter));
        let in_force = self.known.keys().filter(|filter| {
            !self.maybe_ended.contains(*filter) && topic::is_shared(filter) == is_all_shared
        });
        let overlapping = topic::overlapping(in_force).into_iter();
        self.overlapping = overlapping.map(|filter| (filter.clone(), self.known[filter] as usize)).collect();
    }

    pub fn queue(&mut self, filters: Vec<String>) {
        self.unsent = filters;
        self.unsent.sort_by_key(|filter| std::cmp::Reverse(self.known.get(filter).copied()));
    }

    /// Says whether all that was queued has been answered.
    pub fn send(&mut self, request: FilterRequest, encoder: &mut Encoder) -> Result<bool> {
        // One at a time, so that a filter over which the broker hangs up is found, and the others get through.
        let (packets, per_packet) =
            if self.suspects.is_empty() { (usize::MAX, AWS_FILTERS_PER_PACKET) } else { (1, 1) };
        for packet_id in (FIRST_SUBSCRIBE_ID..u16::MAX).take(packets) {
            let Some(last) = self.unsent.last() else { break };
            if self.unanswered.contains_key(&packet_id) || self.unanswered.len() >= packets {
                continue;
            }
            let id = self.known.get(last).copied();
            let alike = self.unsent.iter().rev().take_while(|filter| self.known.get(*filter).copied() == id);
            let filters = self.unsent.split_off(self.unsent.len() - alike.take(per_packet).count());
            match request {
                FilterRequest::Subscribe { send_retained } => {
                    let options = SubscribeOptions {
                        qos: self.qos,
                        subscription_id: id.unwrap_or(0),
                        send_retained,
                        retain_as_published: true,
                    };
                    encoder.subscribe(packet_id, &filters, options)?;
                }
                FilterRequest::Unsubscribe => encoder.unsubscribe(packet_id, &filters)?,
            }
            self.unanswered.insert(packet_id, filters);
        }
        Ok(self.unanswered.is_empty())
    }

    /// The filters of the request that this packet id answers.
    pub fn take_answered(&mut self, packet_id: u16) -> Vec<String> {
        let filters = self.unanswered.remove(&packet_id).unwrap_or_default();
        filters.iter().for_each(|filter| _ = self.suspects.remove(filter));
        filters
    }

    pub fn note_granted(&mut self, filter: String, qos: u8) {
        self.is_changed |= self.confirmed.insert(filter.clone(), (self.qos, qos)) != Some((self.qos, qos));
        self.subscribed.insert(filter, qos);
    }

    pub fn note_ended(&mut self, filters: &[String]) {
        for filter in filters {
            self.is_changed |= self.known.remove(filter).is_some();
            self.confirmed.remove(filter);
            self.subscribed.remove(filter);
            self.ending.remove(filter);
            self.maybe_ended.remove(filter);
        }
        self.find_overlaps();
    }

    pub fn want(&mut self, filters: BTreeSet<String>) {
        self.refused.retain(|filter, _| filters.contains(filter));
        self.suspects.retain(|filter, _| filters.contains(filter));
        self.wanted = filters;
    }

    /// The lowest QoS that the broker has granted to a filter that we want.
    pub fn granted_qos(&self) -> Option<u8> {
        self.wanted.iter().filter_map(|filter| self.confirmed.get(filter)).map(|(_, granted)| *granted).min()
    }

    pub fn take_change(&mut self) -> Option<Change> {
        let change = || {
            Change::Filters(SavedFilters {
                known: self.known.clone(),
                confirmed: self.confirmed.clone(),
                ending: self.ending.clone(),
            })
        };
        std::mem::take(&mut self.is_changed).then(change)
    }
}
