//! Which session a client has at the broker, and what the store keeps of it.

use std::path::Path;
use std::time::{Duration, SystemTime};

use model::error::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use session::{Change, Config, SavedFilters, SavedState};
use uuid::Uuid;

use super::connect::Dialer;
use model::cancel::Cancel;
use process::log::{Level, log};
use store::{FileIdentity, Notes, Owner, Queue};

pub struct Identity {
    pub config: Config,
    pub saved: SavedState,
    /// What the store files a persistent session's state under.
    pub key: Option<String>,
}

/// 23 letters and digits are all that every broker must take.
fn client_id(uuid: Uuid) -> String {
    format!("ms{:.21}", uuid.simple().to_string())
}

fn random_id() -> String {
    client_id(Uuid::new_v4())
}

/// A broker may admit only ids that begin as ours does.
fn beside_ours(dialer: &Dialer, id: String) -> String {
    dialer.options.client_id.as_ref().map(|ours| format!("{ours}-{id:.8}")).unwrap_or(id)
}

/// For a second connection, with a clean session.
pub fn further_id(dialer: &Dialer) -> String {
    beside_ours(dialer, random_id())
}

/// For a second connection that asks for a session. It is the same each time, so that sessions cannot pile up.
pub fn trial_id(dialer: &Dialer, seed: &str, number: u8) -> String {
    let name = format!("trial/{number}/{seed}");
    beside_ours(dialer, client_id(Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes())))
}

/// A client id, and the file that it belongs to.
#[derive(PartialEq, Serialize, Deserialize)]
struct SavedId {
    client_id: String,
    host: String,
    path: String,
    inode: Option<u64>,
    created: Option<SystemTime>,
}

impl SavedId {
    /// A file that is put back in its place counts as the same, and so does one that was moved, or whose machine
    /// has a new name. A copy has another place, and another inode or time of creation.
    fn is_same_file(&self, other: &Self) -> bool {
        let is_same_path = self.path == other.path;
        let is_same_inode = (self.inode, self.created) == (other.inode, other.created);
        (is_same_path && self.host == other.host)
            || (is_same_inode && (is_same_path || self.created.is_some()))
    }
}

fn stable_id(owner: &Owner, file: Option<&Path>, name: &str, cancel: &Cancel) -> Result<String> {
    let host = gethostname::gethostname().to_string_lossy().into_owned();
    // A store without a saved id may have a session under this one, so the formula must never change.
    let parts = serde_json::to_vec(&(&owner.catalog().store_id, &host, file, name)).unwrap_or_default();
    let derived = client_id(Uuid::new_v5(&Uuid::NAMESPACE_OID, &parts));
    let Some(file) = file else { return Ok(derived) };
    let FileIdentity { inode, created } = owner.file_identity();
    let path = file.to_string_lossy().into_owned();
    let mut current = SavedId { client_id: derived, host, path, inode, created };
    let key = format!("client_id/{name}");
    let saved: Option<SavedId> = load(&owner.notes(cancel)?, &key);
    match &saved {
        Some(saved) if saved.is_same_file(&current) => current.client_id = saved.client_id.clone(),
        Some(_) => {
            log(
                Level::Warning,
                format!("{name}: this file is a copy, so it gets an MQTT session of its own"),
            );
            current.client_id = random_id();
        }
        None => {}
    }
    if saved.as_ref() != Some(&current) {
        owner.save_note(key, serde_json::to_string(&current)?, cancel)?;
    }
    Ok(current.client_id)
}

fn load<T: DeserializeOwned + Default>(notes: &Notes, key: &str) -> T {
    notes.get(key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

pub fn load_state(notes: &Notes, key: &str) -> SavedState {
    SavedState {
        unreleased: load(notes, &format!("held/{key}")),
        filters: SavedFilters {
            known: load(notes, &format!("subscriptions/{key}")),
            confirmed: load(notes, &format!("confirmed/{key}")),
            ending: load(notes, &format!("ending/{key}")),
        },
        copies: load(notes, &format!("copies/{key}")),
        has_published_qos_2: load(notes, &format!("published/{key}")),
    }
}

pub fn save(queue: &mut Queue, key: &str, change: Change) {
    let mut note = |kind, json: serde_json::Result<String>| {
        queue.note(format!("{kind}/{key}"), json.unwrap_or_default())
    };
    match change {
        Change::Filters(SavedFilters { known, confirmed, ending }) => {
            note("subscriptions", serde_json::to_string(&known));
            note("ending", serde_json::to_string(&ending));
            note("confirmed", serde_json::to_string(&confirmed));
        }
        Change::Copies(copies) => note("copies", serde_json::to_string(&copies)),
        Change::HasPublishedQos2(has_published) => note("published", serde_json::to_string(&has_published)),
        Change::Unreleased(changes) => queue.change_unreleased(format!("held/{key}"), changes),
    }
}

impl Identity {
    /// There is an `owner` once a rule stashes. `file` is the store's, whether a rule does or not.
    pub fn find(
        dialer: &Dialer,
        name: &str,
        file: Option<&Path>,
        owner: Option<&Owner>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let options = &dialer.options;
        // `set_rules` may yet turn this client into the recorder whose session is waiting under its id.
        let is_standing_by = owner.is_none()
            && file.is_some()
            && options.client_id.is_some()
            && options.persistent != Some(false);
        let is_persistent = options.persistent.unwrap_or(file.is_some() && owner.is_some()) || is_standing_by;
        let owner = owner.filter(|_| is_persistent);
        let client_id = match (&options.client_id, owner) {
            (Some(given), _) => given.clone(),
            (None, Some(owner)) => stable_id(owner, file, name, cancel)?,
            (None, None) => random_id(),
        };
        let key = is_persistent.then(|| format!("{client_id}/{name}"));
        let saved = match owner.zip(key.as_ref()) {
            Some((owner, key)) => load_state(&owner.notes(cancel)?, key),
            // A session that only publishes has nowhere to note that it has.
            None => {
                SavedState { has_published_qos_2: options.persistent == Some(true), ..SavedState::default() }
            }
        };
        let config = Config {
            client_id,
            qos: if is_standing_by { 0 } else { options.qos },
            session_expiry: is_persistent.then_some(dialer.session_expiry),
            keep_alive: Duration::from_secs(options.keep_alive.into()),
            timeout: dialer.timeout,
            is_standing_by,
        };
        Ok(Self { config, saved, key })
    }
}
