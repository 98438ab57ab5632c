//! `ComputerSystem`: a host, or a part of one such as a GPU baseboard.

use serde::Deserialize;

use super::{Few, Status, Text, lenient};
use crate::host::{Health, Identity, PowerState};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ComputerSystem {
    #[serde(rename = "@odata.id")]
    pub id: Text,
    #[serde(rename = "@odata.type")]
    schema: Text,
    power_state: Text,
    serial_number: Text,
    #[serde(rename = "SKU")]
    sku: Text,
    #[serde(rename = "UUID")]
    uuid: Text,
    #[serde(deserialize_with = "lenient")]
    actions: Actions,
    #[serde(deserialize_with = "lenient")]
    status: Status,
    #[serde(deserialize_with = "lenient")]
    processor_summary: Summary,
    #[serde(deserialize_with = "lenient")]
    memory_summary: Summary,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Summary {
    #[serde(deserialize_with = "lenient")]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Actions {
    #[serde(rename = "#ComputerSystem.Reset", deserialize_with = "lenient")]
    reset: ResetAction,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ResetAction {
    pub target: Text,
    #[serde(rename = "ResetType@Redfish.AllowableValues")]
    pub types: Few<String>,
    #[serde(rename = "@Redfish.ActionInfo")]
    pub info: Text,
}

impl ComputerSystem {
    /// Whether the document is a system at all, since managers and chassis have a `PowerState` too. `None` if it
    /// does not say.
    pub fn is_system(&self) -> Option<bool> {
        match self.schema.get() {
            Some(schema) => Some(schema.split(['#', '.']).any(|part| part == "ComputerSystem")),
            None => self.can_be_reset().then_some(true),
        }
    }

    pub fn can_be_reset(&self) -> bool {
        self.reset().target.get().is_some()
    }

    pub fn reset(&self) -> &ResetAction {
        &self.actions.reset
    }

    pub fn power(&self) -> PowerState {
        match self.power_state.get() {
            Some(state) if state.eq_ignore_ascii_case("On") => PowerState::On,
            Some(state) if state.eq_ignore_ascii_case("Off") => PowerState::Off,
            Some(state) if state.eq_ignore_ascii_case("Paused") => PowerState::Paused,
            _ => PowerState::Unsettled,
        }
    }

    /// The summaries count too, since some firmware has no rollup for the whole.
    pub fn health(&self) -> Option<Health> {
        let all = [&self.status, &self.processor_summary.status, &self.memory_summary.status];
        all.into_iter().filter_map(Status::worst).max()
    }

    pub fn identity(&self) -> Identity {
        Identity::shown(self.serial_number.get(), self.sku.get(), self.uuid.get())
    }
}
