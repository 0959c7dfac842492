//! Ctrl-C. It ends the process at once, except where stopping in good order saves something.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use schuss::Cancel;

pub const INTERRUPTED: u8 = 130;
/// How long work may take to stop by itself, where it can be rescued.
const GRACE: Duration = Duration::from_millis(500);

static CANCEL: LazyLock<Cancel> = LazyLock::new(Cancel::new);
static DEFERRED: AtomicBool = AtomicBool::new(false);

type Rescue = Option<Box<dyn FnOnce() + Send>>;

pub fn install() {
    // Should this fail, Ctrl-C keeps its default meaning, which loses no file either.
    let _ = ctrlc::set_handler(|| {
        if !DEFERRED.load(Ordering::SeqCst) || CANCEL.is_cancelled() {
            std::process::exit(INTERRUPTED.into());
        }
        CANCEL.cancel();
        std::thread::sleep(GRACE);
        // The lock is held to the end, so the work cannot go on to write what is being rescued.
        let mut slot = rescue();
        if let Some(rescue) = slot.take() {
            rescue();
            std::process::exit(INTERRUPTED.into());
        }
    });
}

pub fn cancel() -> &'static Cancel {
    &CANCEL
}

/// From now on a first Ctrl-C only sets [`cancel`], which the caller must watch.
pub fn defer() {
    DEFERRED.store(true, Ordering::SeqCst);
}

/// What to do before the process is ended, if the work does not heed [`cancel`] in time. With `None` it
/// is waited for.
pub fn rescue() -> MutexGuard<'static, Rescue> {
    static RESCUE: Mutex<Rescue> = Mutex::new(None);
    RESCUE.lock().unwrap_or_else(PoisonError::into_inner)
}
