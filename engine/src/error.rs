//! What can go wrong in the engine.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Pool(#[from] cenote_pool::Error),

    #[error("no such file or directory")]
    NotFound,
    #[error("file exists")]
    Exists,
    #[error("not a directory")]
    NotDirectory,
    #[error("is a directory")]
    IsDirectory,
    #[error("directory not empty")]
    NotEmpty,
    #[error("name too long")]
    NameTooLong,
    #[error("file too large")]
    FileTooLarge,
    #[error("too many links")]
    TooManyLinks,
    #[error("operation not permitted")]
    NotPermitted,
    #[error("invalid argument")]
    Invalid,
    #[error("no such attribute")]
    NoAttribute,
    #[error("attribute too large")]
    AttributeTooLarge,
    #[error("operation not supported")]
    Unsupported,
    #[error("read-only dataset")]
    ReadOnly,
    #[error("disk quota exceeded")]
    QuotaExceeded,

    #[error("dataset does not exist")]
    NoDataset,
    #[error("dataset already exists")]
    DatasetExists,
    #[error("parent does not exist")]
    NoParent,
    #[error("filesystem has children")]
    HasChildren,
    #[error("snapshot has dependent clones: {}", .0.join(", "))]
    HasClones(Vec<String>),
    #[error("more recent snapshots or bookmarks exist: {}", .0.join(", "))]
    HasLater(Vec<String>),
    #[error("dataset is busy: '{0}' has holds; see them with 'holds', and 'release' them")]
    Held(String),
    #[error(
        "dataset contains partially-complete state from 'receive -s'; resume it with 'send -t', \
         or discard it with 'receive -A'"
    )]
    Incomplete,
    #[error("invalid stream: {0}")]
    BadStream(String),
    #[error("dataset is busy")]
    Busy,
    /// A name, property or request that cannot be accepted; the text says why.
    #[error("{0}")]
    Rejected(String),
}

impl Error {
    pub(crate) fn rejected(reason: &str) -> Self {
        Self::Rejected(reason.to_owned())
    }
}
