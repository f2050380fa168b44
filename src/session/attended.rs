//! A run that its caller drives, and that must not simply vanish when the caller does.

use super::driver::Driver;
use crate::run::Input;

/// A driver that is dismissed when this is dropped.
pub(super) struct DriverGuard {
    driver: Option<Box<Driver>>,
    /// What being dropped means for the run.
    pub on_drop: Option<Input>,
}

impl DriverGuard {
    pub fn new(driver: Box<Driver>) -> Self {
        Self {
            driver: Some(driver),
            on_drop: Some(Input::Cancel),
        }
    }

    pub fn into_driver(mut self) -> Box<Driver> {
        self.driver
            .take()
            .expect("it is there until this is consumed")
    }
}

impl std::ops::Deref for DriverGuard {
    type Target = Driver;

    fn deref(&self) -> &Driver {
        self.driver
            .as_ref()
            .expect("it is there until this is consumed")
    }
}

impl std::ops::DerefMut for DriverGuard {
    fn deref_mut(&mut self) -> &mut Driver {
        self.driver
            .as_mut()
            .expect("it is there until this is consumed")
    }
}

impl Drop for DriverGuard {
    fn drop(&mut self) {
        if let Some(driver) = self.driver.take() {
            driver.dismiss(self.on_drop.take());
        }
    }
}
