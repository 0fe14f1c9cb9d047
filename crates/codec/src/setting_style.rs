//! How a remedy names a setting.

/// The form in which the reader of a message gives settings, so that its remedy can be typed as it stands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SettingStyle {
    /// As a property of a source, or a parameter of a request.
    #[default]
    Property,
    /// As a flag of a command.
    Flag,
}

impl SettingStyle {
    /// The setting `name` in backticks.
    pub fn spell(self, name: &str) -> String {
        match self {
            Self::Property => format!("`{name}`"),
            Self::Flag => format!("`--{name}`"),
        }
    }
}
