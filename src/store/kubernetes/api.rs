//! Single calls to the API server: each with a deadline, and its failure classified. Only one that the server says it
//! did not take is sent again.

use std::{error::Error, path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Response, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use jiff::{Timestamp, fmt::rfc2822::DateTimeParser};
use kube::{
    Resource as _,
    api::{
        ApiResource, DeleteParams, DynamicObject, GetParams, GroupVersionKind, Patch, PatchParams, PostParams,
        Preconditions,
    },
    client::Body,
    core::{Request, Status, request},
};
use parking_lot::Mutex;
use rustls::CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    client::{RenewingClient, unusable_credentials},
    kubeconfig::AUTHORITY_REMEDY,
};
use crate::{
    lease::{API_GROUP, API_VERSION, Kind, Version},
    retry,
    store::{StoreError, StoreResult},
    text::{cause_chain, causes, sanitize},
};

const DEADLINE: Duration = Duration::from_secs(15);
/// Room for several of the largest objects. A page of a list that is larger is asked for again in parts.
const REPLY_LIMIT: usize = 32 << 20;
/// The bounds of a wait that the server asks for.
const MIN_THROTTLE: Duration = Duration::from_secs(1);
const MAX_THROTTLE: Duration = Duration::from_mins(2);
const USER_AGENT: &str = concat!("hostleased/", env!("CARGO_PKG_VERSION"));
pub const RBAC_REMEDY: &str = "grant it with `kubectl apply -f config/rbac.yaml`";
pub const EXPIRY_REMEDY: &str = "grant it with `kubectl apply -f config/rbac-expiry.yaml`";
/// For what config/rbac.yaml keeps from the daemon on purpose.
pub const PERSON_REMEDY: &str = "a tenant may do this only in their own namespace. The daemon's kubeconfig may not do it \
                                 at all, so name an operator's kubeconfig in HOSTLEASED__KUBERNETES__KUBECONFIG";
/// What a person is told in place of [`RBAC_REMEDY`]: the roles are most likely there, and not theirs.
const TENANT_REMEDY: &str = "a tenant must name their own namespace, with -n or as NAMESPACE/NAME, or in \
                             kubernetes.namespaces. The roles are in config/rbac.yaml";
const OPERATOR_REMEDY: &str = "this is for operators, since it takes the daemon's own objects. An operator needs the \
                               Role `hostleased` of config/rbac.yaml in that namespace";

/// The objects of one resource, in one namespace or in all.
#[derive(Clone, Copy, Debug)]
pub struct Collection<'a> {
    pub resource: Resource,
    pub namespace: Option<&'a str>,
}

#[derive(Clone, Copy, Debug)]
pub enum Resource {
    Leases(Kind),
    ConfigMaps,
    Events,
    Elections,
    AccessReviews,
    IdentityReviews,
}

impl Resource {
    pub fn within(self, namespace: &str) -> Collection<'_> {
        Collection { resource: self, namespace: Some(namespace) }
    }

    /// Its API group, version and plural.
    pub fn names(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Leases(kind) => (API_GROUP, API_VERSION, kind.plural()),
            Self::ConfigMaps => ("", "v1", "configmaps"),
            Self::Events => ("", "v1", "events"),
            Self::Elections => ("coordination.k8s.io", "v1", "leases"),
            Self::AccessReviews => ("authorization.k8s.io", "v1", "selfsubjectaccessreviews"),
            Self::IdentityReviews => ("authentication.k8s.io", "v1", "selfsubjectreviews"),
        }
    }
}

/// One request, before it is sent.
pub struct Call {
    resource: Resource,
    request: StoreResult<http::Request<Vec<u8>>>,
    /// What to do if it is forbidden.
    remedy: &'static str,
}

impl Collection<'_> {
    pub fn call(self, build: impl FnOnce(Request) -> Result<http::Request<Vec<u8>>, request::Error>) -> Call {
        let (group, version, plural) = self.resource.names();
        let names = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, ""), plural);
        let request = build(Request::new(DynamicObject::url_path(&names, self.namespace)));
        Call::new(self.resource, request)
    }

    pub fn get(self, name: &str) -> Call {
        self.call(|request| request.get(name, &GetParams::default()))
    }

    pub fn create(self, object: &Value) -> Call {
        self.call(|request| request.create(&PostParams::default(), object.to_string().into()))
    }

    /// With a `version`, only that version is deleted.
    pub fn delete(self, name: &str, version: Option<Version>, uid: Option<&str>) -> Call {
        let conditions = Preconditions { resource_version: version.map(|it| it.to_string()), uid: uid.map(Into::into) };
        self.call(|request| request.delete(name, &DeleteParams::default().preconditions(conditions)))
    }

    pub fn merge(self, name: &str, patch: &Value) -> Call {
        self.call(|request| request.patch(name, &PatchParams::default(), &Patch::Merge(patch)))
    }
}

impl Call {
    fn new(resource: Resource, request: Result<http::Request<Vec<u8>>, request::Error>) -> Self {
        let unnamed = |error| StoreError::Refused(format!("cannot make a request of that name: {error}"));
        Self { resource, request: request.map_err(unnamed), remedy: RBAC_REMEDY }
    }

    /// The OpenAPI document of the leases' group, which every user may read.
    pub fn openapi(kind: Kind) -> Self {
        let request = Request::new(format!("/openapi/v3/apis/{API_GROUP}")).get(API_VERSION, &GetParams::default());
        Self::new(Resource::Leases(kind), request)
    }

    pub fn remedy(self, remedy: &'static str) -> Self {
        Self { remedy, ..self }
    }
}

/// Why a call failed, with the cases that only a list or a watch tells apart.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    /// The server cannot continue from the version that we gave.
    #[error("the API server lost our place in a list")]
    LostPlace,
    #[error("the API server's reply is larger than the limit of 32 MiB")]
    TooLarge,
    /// The server asks us to wait this long.
    #[error("{}", StoreError::Throttled)]
    Throttled(Duration),
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl From<CallError> for StoreError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Throttled(_) => Self::Throttled,
            CallError::Store(error) => error,
            other => Self::Unavailable(other.to_string()),
        }
    }
}

/// What the API server's `Status` object means for a call about `resource`.
pub fn classify(status: Status, resource: Resource, remedy: &str) -> CallError {
    let (code, message) = (status.code, sanitize(&status.message));
    let (kind, name, causes) = status.details.map(|about| (about.kind, about.name, about.causes)).unwrap_or_default();
    if code == 410 || causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge") {
        return CallError::LostPlace;
    }
    CallError::Store(match (code, resource) {
        (404, _) if kind == "namespaces" => StoreError::Refused(format!(
            "the namespace {0} does not exist: create it with `kubectl create namespace {0}`",
            sanitize(&name)
        )),
        // Only the API server's own word about this object may pass for its absence.
        (404, _) if !name.is_empty() => StoreError::NotFound,
        (404, Resource::Leases(kind)) => StoreError::Refused(format!(
            "the cluster has no CRD for {kind}: install it with `hostleased crd --kind {kind} | kubectl apply -f -`"
        )),
        (409, _) => StoreError::Conflict,
        (401, _) => StoreError::Refused("the API server rejected our credentials: renew them in the kubeconfig".into()),
        (403, _) if message.contains(" quota: ") => StoreError::Refused(format!(
            "a ResourceQuota allows no more ({message}): raise it; `kubectl describe resourcequota -A` shows it"
        )),
        // Admission gives causes or names itself; authorization does neither.
        (403, _) if causes.is_empty() && !message.contains("admission webhook") => {
            StoreError::Refused(format!("a permission is missing ({message}): {remedy}"))
        }
        // Server-side apply gives this mistake the code of an outage.
        (500, _) if message.contains("field not declared in schema") => {
            StoreError::Refused(format!("the cluster's CRD lacks a field ({message}): take it out of the lease"))
        }
        (400..500, _) if !matches!(code, 408 | 429) => {
            StoreError::Refused(format!("the API server refused it with HTTP {code}: {message}"))
        }
        _ => StoreError::Unavailable(format!("the API server answered HTTP {code}: {message}")),
    })
}

/// A client with a connection pool of its own.
#[derive(Clone)]
pub struct Api {
    client: Arc<RenewingClient>,
    clock: ServerClock,
    /// It makes the calls of a command, and not those of the daemon.
    pub for_person: bool,
}

/// The `Date` of the latest successful reply, and when it came.
#[derive(Clone, Default)]
pub struct ServerClock(Arc<Mutex<Option<(Timestamp, Instant)>>>);

impl ServerClock {
    fn set(&self, headers: &HeaderMap) {
        let date = headers.get(header::DATE).and_then(|date| DateTimeParser::new().parse_timestamp(date).ok());
        if let Some(date) = date {
            *self.0.lock() = Some((date, Instant::now()));
        }
    }

    pub fn now(&self) -> Option<Timestamp> {
        let (date, seen) = (*self.0.lock())?;
        date.checked_add(seen.elapsed()).ok()
    }
}

impl Api {
    pub async fn new(kubeconfig: Option<&Path>, clock: ServerClock) -> StoreResult<Self> {
        Ok(Self {
            client: Arc::new(RenewingClient::new(kubeconfig.map(Path::to_owned)).await?),
            clock,
            for_person: false,
        })
    }

    pub async fn send<T: DeserializeOwned>(&self, call: Call) -> StoreResult<T> {
        parse(self.fetch(call).await?.body())
    }

    pub async fn fetch(&self, call: Call) -> Result<Response<Bytes>, CallError> {
        despite_throttling(|| async {
            let (head, body) = self.open_once(&call).await?.into_parts();
            Ok(Response::from_parts(head, read(body).await?))
        })
        .await
    }

    /// As `send`, for an object that may not exist.
    pub async fn find<T: DeserializeOwned>(&self, call: Call) -> StoreResult<Option<T>> {
        match self.send(call).await {
            Err(StoreError::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }

    /// Returns as soon as a successful reply begins.
    pub async fn open(&self, call: Call) -> Result<Response<Body>, CallError> {
        despite_throttling(|| self.open_once(&call)).await
    }

    async fn open_once(&self, call: &Call) -> Result<Response<Body>, CallError> {
        let mut request = call.request.clone()?.map(Body::from);
        request.headers_mut().insert(header::ACCEPT, HeaderValue::from_static("application/json"));
        request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
        let reply = self.client.get().await.send(request).await.map_err(|error| unsent(&error))?;
        let code = reply.status().as_u16();
        match code {
            200..300 => {
                self.clock.set(reply.headers());
                return Ok(reply);
            }
            429 => return Err(CallError::Throttled(retry::asked_by(reply.headers()).unwrap_or_default())),
            401 => self.client.note_rejection(),
            _ => {}
        }
        let status = serde_json::from_slice(&read(reply.into_body()).await?).unwrap_or_default();
        let remedy = match (call.remedy, call.resource) {
            (RBAC_REMEDY, Resource::Leases(_)) if self.for_person => TENANT_REMEDY,
            (RBAC_REMEDY, Resource::ConfigMaps) if self.for_person => OPERATOR_REMEDY,
            (remedy, _) => remedy,
        };
        Err(classify(Status { code, ..status }, call.resource, remedy))
    }
}

/// The wait comes even after the last try, so that no caller can come back too soon.
async fn despite_throttling<T, F>(attempt: impl Fn() -> F) -> Result<T, CallError>
where
    F: Future<Output = Result<T, CallError>>,
{
    let began = Instant::now();
    loop {
        let outcome = within(DEADLINE, attempt()).await;
        let Err(CallError::Throttled(wait)) = outcome else { return outcome };
        tokio::time::sleep(wait.clamp(MIN_THROTTLE, MAX_THROTTLE)).await;
        if began.elapsed() >= DEADLINE {
            return Err(CallError::Throttled(wait));
        }
    }
}

pub async fn within<T, E: From<StoreError>>(limit: Duration, work: impl Future<Output = Result<T, E>>) -> Result<T, E> {
    let late = || StoreError::Unavailable(format!("the API server did not answer within {limit:?}"));
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(late().into()))
}

async fn read(body: Body) -> Result<Bytes, CallError> {
    match Limited::new(body, REPLY_LIMIT).collect().await {
        Ok(whole) => Ok(whole.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(CallError::TooLarge),
        Err(error) => Err(unreachable(&*error).into()),
    }
}

pub fn parse<T: DeserializeOwned>(reply: &[u8]) -> StoreResult<T> {
    serde_json::from_slice(reply).map_err(|error| unreadable(&error))
}

fn unsent(error: &kube::Error) -> StoreError {
    if matches!(error, kube::Error::Auth(_)) {
        return unusable_credentials(error);
    }
    let remedy = match causes(error).find_map(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(problem)) => match problem {
            NotValidForName | NotValidForNameContext { .. } => {
                "put a name that it has in the kubeconfig's tls-server-name".into()
            }
            Expired | ExpiredContext { .. } => "renew it, or set this machine's clock".into(),
            _ => format!(
                "{AUTHORITY_REMEDY}. Unlike kubectl, hostleased takes the server's own certificate as the authority \
                 only if it is self-signed and has CA:FALSE"
            ),
        },
        _ => return unreachable(error),
    };
    StoreError::Refused(format!("the API server's certificate is not trusted ({}): {remedy}", cause_chain(error)))
}

pub fn unreachable(error: &(dyn Error + 'static)) -> StoreError {
    StoreError::Unavailable(format!("cannot reach the API server: {}", cause_chain(error)))
}

/// The parser's own words could repeat a part of the reply.
pub fn unreadable(error: &serde_json::Error) -> StoreError {
    StoreError::Unavailable(format!("the API server's reply is unreadable at column {}", error.column()))
}
