//! What an archive keeps of one recorder's confirmations.

use model::confirmation::ConfirmationLog;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Confirmed {
    pub logs: Vec<ConfirmationLog>,
}

impl Confirmed {
    /// Keeps what it has, as the store forgets the confirmations of the messages that it deletes.
    pub fn add(&mut self, logs: Vec<ConfirmationLog>) {
        for log in logs {
            match self.logs.iter_mut().find(|saved| saved.agrees_with(&log)) {
                Some(saved) => saved.merge(log),
                None => self.logs.push(log),
            }
        }
    }
}
