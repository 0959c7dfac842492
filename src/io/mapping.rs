//! A memory-mapped file that survives being truncated.
//!
//! On Unix, reading a mapped page beyond the end of its file raises SIGBUS. While a [`Mapping`] exists, a
//! handler replaces such pages by zeros, so that the read completes. The owner then finds that the file has
//! changed, and discards what it has computed. Windows refuses to truncate a mapped file.

use std::fs::File;
use std::io;
use std::ops::Deref;

use memmap2::Mmap;

pub(super) struct Mapping {
    // Fields drop in order, so the range is unregistered before its addresses can be reused.
    #[cfg(unix)]
    _registration: truncation::Registration,
    bytes: Mmap,
}

impl Mapping {
    /// Maps all of `file`. `None` if too many files are mapped already, in which case the caller reads it.
    pub fn new(file: &File) -> io::Result<Option<Self>> {
        #[allow(unsafe_code)]
        // SAFETY: another process can change the bytes. They are read only as plain numbers, for which every
        // bit pattern is valid and from which no unchecked index is made, and `Store::check_unchanged` then
        // rejects the result. A temporary file has no name, and is written only before it is read.
        let bytes = unsafe { Mmap::map(file)? };
        #[cfg(unix)]
        let Some(_registration) = truncation::Registration::new(&bytes) else { return Ok(None) };
        Ok(Some(Self {
            #[cfg(unix)]
            _registration,
            bytes,
        }))
    }
}

impl Deref for Mapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod truncation {
    use std::ffi::{c_int, c_void};
    use std::sync::OnceLock;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    const MAX_MAPPING_COUNT: usize = 64;

    /// The start and the end address of each mapping. A free slot has the start 0. A signal handler cannot
    /// take a lock, so these are atomics.
    static RANGES: [[AtomicUsize; 2]; MAX_MAPPING_COUNT] =
        [const { [const { AtomicUsize::new(0) }; 2] }; MAX_MAPPING_COUNT];
    /// The page size, and the action that SIGBUS had before.
    static PREVIOUS: OnceLock<(usize, libc::sigaction)> = OnceLock::new();

    /// A slot of `RANGES`.
    pub(super) struct Registration(&'static [AtomicUsize; 2]);

    impl Registration {
        /// `None` if no slot is free.
        pub fn new(bytes: &[u8]) -> Option<Self> {
            PREVIOUS.get_or_init(install_handler);
            let start = bytes.as_ptr().addr();
            let slot = RANGES
                .iter()
                .find(|slot| slot[0].compare_exchange(0, start, SeqCst, SeqCst).is_ok())?;
            slot[1].store(start + bytes.len(), SeqCst);
            Some(Self(slot))
        }
    }

    impl Drop for Registration {
        fn drop(&mut self) {
            self.0[1].store(0, SeqCst);
            self.0[0].store(0, SeqCst);
        }
    }

    fn install_handler() -> (usize, libc::sigaction) {
        // SAFETY: all zeros is a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            let mut previous = action;
            action.sa_sigaction = handle_bus_error as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGBUS, &action, &mut previous);
            (libc::sysconf(libc::_SC_PAGESIZE) as usize, previous)
        }
    }

    /// Returning from here runs the faulting instruction again.
    extern "C" fn handle_bus_error(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        let Some((page_size, previous)) = PREVIOUS.get() else { return };
        // SAFETY: the system passes a valid `info`. The pages that are replaced lie within a live read-only
        // mapping of this module, and stay readable. `mmap` and `sigaction` are plain system calls.
        unsafe {
            let address = (*info).si_addr().addr();
            let mut ranges = RANGES.iter().map(|[start, end]| start.load(SeqCst)..end.load(SeqCst));
            let is_repaired = ranges.find(|range| range.contains(&address)).is_some_and(|range| {
                let page = address / page_size * page_size;
                let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
                libc::mmap(page as *mut c_void, range.end - page, libc::PROT_READ, flags, -1, 0)
                    != libc::MAP_FAILED
            });
            // Any other fault recurs, and then has its earlier action.
            if !is_repaired {
                libc::sigaction(signal, previous, std::ptr::null_mut());
            }
        }
    }
}
