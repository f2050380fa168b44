//! The QuickJS heap: a limit that no rquickjs feature can turn off, and a pristine image.
//!
//! All of a QuickJS runtime's state is in the blocks that it allocates. The image is a copy of
//! every block, taken before any script has run. Copying it back and freeing all later blocks
//! therefore gives the same runtime that was built, at a fraction of the cost of building it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::{Cell, RefCell};
use std::ptr::{self, NonNull};
use std::rc::Rc;

use super::collector::Collector;

/// Past the limit, small blocks are still served up to this much. The run is over by then, and
/// QuickJS unwinds more reliably when its own bookkeeping does not fail.
const SLACK: usize = 2 << 20;
const SMALL: usize = 16 << 10;
/// A run that held more than this leaves its worker too large to keep for long.
const HEAVY: usize = 8 << 20;

/// Stands before each block.
#[repr(C, align(16))]
struct Header {
    size: usize,
    /// The block's index in `Heap::blocks`, or `IN_IMAGE`.
    slot: usize,
}

const IN_IMAGE: usize = usize::MAX;
const HEADER: usize = size_of::<Header>();

type Block = NonNull<Header>;
type Contents = Box<[std::mem::MaybeUninit<u8>]>;

#[derive(Default)]
pub(super) struct Heap {
    /// The live blocks that are not in the image.
    blocks: RefCell<Vec<Block>>,
    /// These blocks are never freed or moved while the heap lives.
    image: RefCell<Vec<(Block, Contents)>>,
    used: Cell<usize>,
    peak: Cell<usize>,
    limit: Cell<Option<usize>>,
    exceeded: Cell<bool>,
    pub collector: Collector,
}

fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.checked_add(HEADER)?, align_of::<Header>()).ok()
}

/// # Safety
/// `block` must be live, and not used again.
unsafe fn free(block: Block) {
    // SAFETY: the header holds the size that the block was allocated with.
    unsafe {
        if let Some(layout) = layout(block.as_ref().size) {
            System.dealloc(block.as_ptr().cast(), layout);
        }
    }
}

impl Heap {
    pub fn set_limit(&self, bytes: usize) {
        self.limit.set(Some(bytes));
    }

    /// Whether an allocation has gone past the limit, even if the script caught the error.
    pub fn is_exceeded(&self) -> bool {
        self.exceeded.get()
    }

    pub fn is_heavy(&self) -> bool {
        self.peak.get() > HEAVY
    }

    pub fn take_image(&self) {
        let copy = |mut block: Block| {
            // SAFETY: the block is live, with `size` bytes after its header.
            let contents = unsafe {
                block.as_mut().slot = IN_IMAGE;
                std::slice::from_raw_parts(block.add(1).as_ptr().cast(), block.as_ref().size)
            };
            (block, Box::from(contents))
        };
        self.image
            .borrow_mut()
            .extend(self.blocks.take().into_iter().map(copy));
        self.used.set(0);
    }

    /// # Safety
    /// QuickJS must not be running, and the handles into the runtime that exist must be exactly
    /// those that existed when the image was taken.
    pub unsafe fn restore_image(&self) {
        self.collector.stop();
        for (block, contents) in self.image.borrow().iter() {
            // SAFETY: blocks of the image keep their place and size.
            unsafe {
                ptr::copy_nonoverlapping(
                    contents.as_ptr(),
                    block.add(1).as_ptr().cast(),
                    contents.len(),
                )
            };
        }
        for block in self.blocks.borrow_mut().drain(..) {
            // SAFETY: nothing in the image points to a later block.
            unsafe { free(block) };
        }
        self.used.set(0);
        self.peak.set(0);
        self.limit.set(None);
        self.exceeded.set(false);
    }

    fn admits(&self, growth: usize) -> bool {
        let wanted = self.used.get().saturating_add(growth);
        let Some(excess) = self.limit.get().and_then(|limit| wanted.checked_sub(limit)) else {
            return true;
        };
        self.exceeded.set(true);
        growth <= SMALL && excess <= SLACK
    }

    fn allocate(&self, size: usize, system: impl FnOnce(Layout) -> *mut u8) -> *mut u8 {
        match layout(size) {
            Some(layout) if self.admits(size) => self.adopt(system(layout), size),
            _ => ptr::null_mut(),
        }
    }

    /// Starts to track `memory`, which is null or has room for a header and `size` bytes.
    fn adopt(&self, memory: *mut u8, size: usize) -> *mut u8 {
        let Some(block) = NonNull::new(memory.cast::<Header>()) else {
            self.exceeded.set(true);
            return ptr::null_mut();
        };
        self.collector.review();
        let mut blocks = self.blocks.borrow_mut();
        let slot = blocks.len();
        blocks.push(block);
        self.used.set(self.used.get() + size);
        self.peak.set(self.peak.get().max(self.used.get()));
        // SAFETY: the memory starts with room for an aligned header.
        unsafe {
            block.write(Header { size, slot });
            block.add(1).as_ptr().cast()
        }
    }

    /// Stops tracking the block that had this header.
    fn disown(&self, header: &Header) {
        let mut blocks = self.blocks.borrow_mut();
        blocks.swap_remove(header.slot);
        if let Some(moved) = blocks.get_mut(header.slot) {
            // SAFETY: every tracked block is live.
            unsafe { moved.as_mut().slot = header.slot };
        }
        self.used.set(self.used.get() - header.size);
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        let image = self.image.take().into_iter().map(|(block, _)| block);
        for block in image.chain(self.blocks.take()) {
            // SAFETY: the runtime held a reference to this heap, so it is gone.
            unsafe { free(block) };
        }
    }
}

pub(super) struct Allocator(pub Rc<Heap>);

/// # Safety
/// `data` must be a live pointer from this allocator.
unsafe fn header_of(data: *mut u8) -> (Block, Header) {
    // SAFETY: `adopt` put a header just before the data.
    unsafe {
        let block = NonNull::new_unchecked(data.cast::<Header>().sub(1));
        (block, block.read())
    }
}

// SAFETY: blocks are 16-byte aligned, at least as large as asked, and valid until freed.
unsafe impl rquickjs::allocator::Allocator for Allocator {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        // SAFETY: the layout includes a header, so it is not empty.
        self.0
            .allocate(size, |layout| unsafe { System.alloc(layout) })
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        // SAFETY: as above.
        self.0
            .allocate(count.saturating_mul(size), |layout| unsafe {
                System.alloc_zeroed(layout)
            })
    }

    unsafe fn dealloc(&mut self, data: *mut u8) {
        // SAFETY: the caller gives up a live block.
        let (block, header) = unsafe { header_of(data) };
        if header.slot != IN_IMAGE {
            self.0.disown(&header);
            // SAFETY: as above.
            unsafe { free(block) };
        }
    }

    unsafe fn realloc(&mut self, data: *mut u8, size: usize) -> *mut u8 {
        if data.is_null() {
            return self.alloc(size);
        }
        // SAFETY: the caller passes a live block.
        let (block, header) = unsafe { header_of(data) };
        if header.slot == IN_IMAGE {
            let copy = self.alloc(size);
            if !copy.is_null() {
                // SAFETY: two distinct blocks, each at least this long.
                unsafe { ptr::copy_nonoverlapping(data, copy, size.min(header.size)) };
            }
            return copy;
        }
        if layout(size).is_none() || !self.0.admits(size.saturating_sub(header.size)) {
            return ptr::null_mut();
        }
        let Some(old) = layout(header.size) else {
            return ptr::null_mut();
        };
        // SAFETY: the block was allocated with `old`, and the new size has a valid layout.
        let moved = unsafe { System.realloc(block.as_ptr().cast(), old, size + HEADER) };
        if !moved.is_null() {
            self.0.disown(&header);
        }
        self.0.adopt(moved, size)
    }

    unsafe fn usable_size(data: *mut u8) -> usize {
        // SAFETY: the caller passes a live block.
        unsafe { header_of(data).1.size }
    }
}
