//! Why a statement is refused.

use brooklet_core::diagnostic::Diagnostic;

/// The diagnostic of a statement that cannot be planned. Its span is of the text that was parsed.
pub type PlanError = Diagnostic;
