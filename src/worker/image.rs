//! Whether code is part of the main program, rather than of a shared library.

#[cfg(target_os = "linux")]
pub(super) fn is_main_program(code: *const ()) -> bool {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" fn visit(
        object: *mut libc::dl_phdr_info,
        _: usize,
        code: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes a valid description, with that many program headers.
        let (base, headers) = unsafe {
            let object = &*object;
            (
                object.dlpi_addr as usize,
                std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()),
            )
        };
        let mut segments = headers
            .iter()
            .filter(|header| header.p_type == libc::PT_LOAD);
        let inside = segments.any(|segment| {
            (code as usize).wrapping_sub(base.wrapping_add(segment.p_vaddr as usize))
                < segment.p_memsz as usize
        });
        // Either answer ends the walk at the first object, which is the main program.
        if inside { 1 } else { -1 }
    }

    // SAFETY: `visit` only compares the pointer that it is given.
    unsafe { libc::dl_iterate_phdr(Some(visit), code.cast_mut().cast()) == 1 }
}

#[cfg(all(unix, not(target_os = "linux")))]
pub(super) fn is_main_program(code: *const ()) -> bool {
    use std::os::unix::ffi::OsStrExt;

    // SAFETY: `info` is plain data for `dladdr` to fill, and its file name is then a C string.
    let file = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        if libc::dladdr(code.cast(), &mut info) == 0 || info.dli_fname.is_null() {
            return false;
        }
        std::ffi::CStr::from_ptr(info.dli_fname)
    };
    let file = std::fs::canonicalize(std::ffi::OsStr::from_bytes(file.to_bytes())).ok();
    file.is_some() && file == std::env::current_exe().and_then(std::fs::canonicalize).ok()
}

#[cfg(windows)]
pub(super) fn is_main_program(_code: *const ()) -> bool {
    unsafe extern "system" {
        /// The linker puts this at the start of the module that refers to it.
        static __ImageBase: u8;
        fn GetModuleHandleW(name: *const u16) -> *const u8;
    }
    // SAFETY: a null name asks for the main program.
    unsafe { GetModuleHandleW(std::ptr::null()) == &raw const __ImageBase }
}
