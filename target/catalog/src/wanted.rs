//! A namespace as the configuration asks for it.

use backend::{Problem, ProblemKind, Spec};
use config::{Diagnostic, Loaded, Namespace, Options, Store, Subsystem};
use uuid::Uuid;

#[derive(Clone)]
pub struct Wanted {
    pub title: String,
    /// With the identity that hosts see.
    pub namespace: Namespace,
    /// The UUID in the file, or the one derived from it.
    pub configured: Uuid,
    pub options: Options,
    /// It stands in an included file.
    pub included: bool,
    /// It is a volume, and so no part of the configuration.
    pub pooled: bool,
}

/// A namespace as `nvmeofd confirm` takes it.
pub fn title(subsystem: &Subsystem, namespace: &Namespace) -> String {
    format!("{} {}", subsystem.nqn, namespace.id)
}

pub fn flush_cure(title: &str) -> String {
    format!("repair the disk and check the data, then run `nvmeofd confirm {title}`")
}

impl Wanted {
    pub fn all(loaded: &Loaded) -> impl Iterator<Item = Self> {
        loaded.config.namespaces().map(|(subsystem, namespace)| Self {
            title: title(subsystem, namespace),
            namespace: namespace.clone(),
            configured: namespace.uuid,
            options: (loaded.options.get(&(subsystem.nqn.clone(), namespace.id)).copied())
                .unwrap_or_default(),
            included: loaded.is_included(subsystem.location.as_ref()),
            pooled: false,
        })
    }

    pub fn uuid(&self) -> Uuid {
        self.namespace.uuid
    }

    pub fn spec(&self) -> Option<&Spec> {
        match &self.namespace.store {
            Store::Path(spec) => Some(spec),
            Store::Null { .. } => None,
        }
    }

    /// Whether both ask for the same store, in the same way.
    pub fn has_store_of(&self, other: &Self) -> bool {
        self.namespace.store == other.namespace.store
            && self.options.passthrough == other.options.passthrough
    }

    /// What the file itself gives stays as it is.
    pub fn take_identity(&mut self, uuid: Uuid) {
        if self.options.own_uuid || uuid == self.uuid() {
            return;
        }
        self.namespace.uuid = uuid;
        if !self.options.own_nguid {
            self.namespace.nguid = Uuid::new_v5(&uuid, b"nguid").into_bytes();
        }
    }

    pub fn needs_confirming(&self, cause: impl Into<String>) -> Problem {
        let cure = format!(
            "restore or mount it; when it holds the right data, run `nvmeofd confirm {}`",
            self.title
        );
        Problem::new(ProblemKind::Unconfirmed, cause, cure)
    }

    pub fn diagnostic(&self, problem: &Problem) -> Diagnostic {
        Diagnostic::new(&problem.cause, &problem.cure).at(self.namespace.location.clone())
    }
}
