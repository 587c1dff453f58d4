//! Every method that reflection lists, with every role, inside its scope and outside it.

use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage, MethodDescriptor};
use serde_json::json;
use tonic::Code;
use tonic_reflection::pb::v1::server_reflection_request::MessageRequest;
use tonic_reflection::pb::v1::server_reflection_response::MessageResponse;
use tonic_reflection::pb::v1::{ServerReflectionRequest, ServerReflectionResponse};

use super::*;

#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// Its request names a policy, a domain or a team.
    Named,
    /// It names none, and shows only what is in the scope.
    Filtered,
    Everything,
}

/// The roles besides `admin` that may call it. A new method fails the test until it is here.
fn rule(method: &str) -> (&'static str, Reach) {
    use Reach::*;
    match method {
        "Allow" | "AllowBatch" | "AllowStream" | "Charge" | "Refund" | "Renew" | "Release" => {
            ("use", Named)
        }
        "Settle" | "BackOff" | "ShouldRateLimit" => ("use", Named),
        "Credit" => ("operate", Named),
        "ResetKey" => ("use operate", Named),
        "GetKey" => ("use read operate", Named),
        "ListStrategies" => ("use read operate", Filtered),
        "ListPolicies" | "InspectKey" => ("read operate", Filtered),
        "ListOverrides" | "ListAccess" | "ListKeys" | "ListDeniedKeys" => ("read operate", Named),
        "GetStatus" | "ListTimedEntries" => ("read operate", Named),
        "InspectDescriptor" | "ExportConfig" | "DiffConfig" => ("read operate", Named),
        "SetOverride" | "DeleteOverride" | "SetAccess" | "DeleteAccess" | "ResetDescriptor" => {
            ("operate", Named)
        }
        "UseStrategy" | "UpdatePolicy" | "DeletePolicy" | "Undo" | "SetTier" | "DeleteTier" => {
            ("", Named)
        }
        "ApplyConfig" => ("", Named),
        "Backup" | "Restore" => ("", Everything),
        _ => panic!("{method} has no rule"),
    }
}

async fn methods(daemon: &Daemon) -> Vec<MethodDescriptor> {
    let ask = async |request| {
        let request =
            ServerReflectionRequest { message_request: Some(request), ..Default::default() };
        let path = "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo";
        let outcome = Raw::to(daemon).await.call(path, &[], &framed(&request)).await;
        outcome.messages::<ServerReflectionResponse>().remove(0).message_response.unwrap()
    };
    let MessageResponse::ListServicesResponse(list) =
        ask(MessageRequest::ListServices(String::new())).await
    else {
        panic!()
    };
    let mut methods = Vec::new();
    for service in list.service.iter().filter(|it| !it.name.starts_with("grpc.")) {
        let request = MessageRequest::FileContainingSymbol(service.name.clone());
        let MessageResponse::FileDescriptorResponse(files) = ask(request).await else { panic!() };
        let mut pool = DescriptorPool::global();
        pool.decode_file_descriptor_proto(&*files.file_descriptor_proto[0]).unwrap();
        methods.extend(pool.get_service_by_name(&service.name).unwrap().methods());
    }
    methods
}

/// A request that names the `policy` or the `domain` of `team`, in whichever fields it has for that.
fn request(method: &MethodDescriptor, team: &str, [policy, domain]: [&str; 2]) -> Vec<u8> {
    let item = json!({ "policy": format!("{team}/{policy}"), "key": "key" });
    let mut all = json!({ "team": team, "text": super::policy("api", 5), "requests": [item], "charges": [item] });
    (all["policy"], all["key"]) = (item["policy"].clone(), item["key"].clone());
    all["domain"] = format!("{team}/{domain}").into();
    all.as_object_mut().unwrap().retain(|name, _| method.input().get_field_by_name(name).is_some());
    framed_bytes(&DynamicMessage::deserialize(method.input(), all).unwrap().encode_to_vec())
}

#[tokio::test]
async fn every_method_keeps_every_role_to_its_scope() {
    let platform = Platform::start(&[]);
    platform.says("all-use", "allow-batch key key key key key --policy rival/api");
    platform.run("all-use", "allow key --policy rival/api");
    let rival = || {
        platform.says("all-read", "export --team rival")
            + &platform.says("all-read", "top --policy rival/api")
    };
    let (methods, rival_before) = (methods(&platform.daemon).await, rival());
    assert!(methods.len() > 30 && methods.iter().any(|it| it.name() == "ShouldRateLimit"));

    for (method, role) in itertools::iproduct!(&methods, ROLES) {
        let (name, (roles, reach)) = (method.name(), rule(method.name()));
        let (path, has_role) = (
            format!("/{}/{name}", method.parent_service().full_name()),
            role == "admin" || roles.contains(role),
        );
        let call = async |token: &str, team, names| {
            platform.call(&format!("{token}-{role}"), &path, &request(method, team, names)).await
        };
        let refusal =
            |it: &Outcome| it.status().err().filter(|it| it.code() == Code::PermissionDenied);

        for names in [["api", "edge"], ["absent", "absent"]] {
            let inside = call("ml", "ml", names).await;
            assert_eq!(
                refusal(&inside).is_none(),
                has_role && reach != Reach::Everything,
                "{name} {role} {inside:?}"
            );
            let all = format!("{inside:?}{}", String::from_utf8_lossy(&inside.body));
            assert!(!all.contains("rival"), "{name} {role} {all}");
            assert_eq!(
                refusal(&call("all", "ml", names).await).is_none(),
                has_role,
                "{name} {role}"
            );
        }
        let (present, absent) = (
            call("ml", "rival", ["api", "edge"]).await,
            call("ml", "other", ["api", "edge"]).await,
        );
        assert_eq!(
            refusal(&present).is_none(),
            has_role && reach == Reach::Filtered,
            "{name} {role} {present:?}"
        );
        assert_eq!(
            format!("{present:?}").replace("rival", "other"),
            format!("{absent:?}"),
            "{name} {role}"
        );

        let stranger =
            platform.call("nobody", &path, &request(method, "ml", ["api", "edge"])).await;
        assert_refused(stranger.status(), Code::Unauthenticated, name);
    }
    assert_eq!(rival(), rival_before);
    assert_has(&platform.says("all-read", "inspect key --policy rival/api --json"), "\"used\":5");
}
