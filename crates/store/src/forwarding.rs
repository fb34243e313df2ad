//! A forward's position in its stash.

use model::cancel::Cancel;
use model::error::{Kind, Result, bail, quoted};

use crate::locks::claim::{Claim, beside};
use crate::sharing::Request;
use crate::store::Store;
use journal::{ForwardMark, ForwardStep};

/// While this is kept, no other forward of its name can run.
pub struct ForwardClaim {
    _lock: Option<Claim>,
}

impl Store {
    /// Returns where the forward stands. A new one begins after `after`, and holds retention back from now on.
    pub fn begin_forward(
        &self,
        stash: &str,
        name: &str,
        after: i64,
        cancel: &Cancel,
    ) -> Result<(ForwardMark, ForwardClaim)> {
        let claim = self.claim_forward(stash, name, cancel)?;
        let marks = self.step_forward(stash, name, ForwardStep::Begin { after }, cancel)?;
        Ok((marks.unwrap_or_default(), claim))
    }

    /// Returns once that is durable.
    pub fn move_forward(&self, stash: &str, name: &str, mark: ForwardMark, cancel: &Cancel) -> Result<()> {
        self.step_forward(stash, name, ForwardStep::Move(mark), cancel).map(drop)
    }

    pub fn forget_forward(&self, stash: &str, name: &str, cancel: &Cancel) -> Result<()> {
        let _claim = self.claim_forward(stash, name, cancel)?;
        self.step_forward(stash, name, ForwardStep::Forget, cancel).map(drop)
    }

    fn step_forward(
        &self,
        stash: &str,
        name: &str,
        step: ForwardStep,
        cancel: &Cancel,
    ) -> Result<Option<ForwardMark>> {
        let catalog = self.ask(&Request::Forward { stash: stash.into(), name: name.into(), step }, cancel)?;
        Ok(catalog.catalog()?.stash(stash)?.forwards.get(name).copied())
    }

    fn claim_forward(&self, stash: &str, name: &str, cancel: &Cancel) -> Result<ForwardClaim> {
        let suffix = format!(".forward-{:08x}", crc32fast::hash(format!("{stash}\0{name}").as_bytes()));
        match self.path().map(|path| Claim::take_like(&beside(path, &suffix), path, true, cancel)).transpose()
        {
            Err(error) if error.kind == Kind::StoreLocked => {
                bail!(StoreLocked, "the forward {} of {} is running", quoted(name), quoted(stash))
            }
            lock => Ok(ForwardClaim { _lock: lock? }),
        }
    }
}
