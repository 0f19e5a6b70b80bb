#include "daemon/rpc/transport.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/client_interceptor.h>

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "daemon/rpc/error_details.pb.h"
#include "proto/message_text.h"

namespace tessera {
namespace {

constexpr char kErrorDomain[] = "tessera";
constexpr char kErrorInfoUrl[] = "type.googleapis.com/google.rpc.ErrorInfo";

// A status travels in headers, of which clients accept 8 KiB. The message is there twice, once
// with three bytes for each that is not ASCII.
constexpr size_t kMaxMessageTextBytes = 1400;
constexpr size_t kMaxFieldBytes = 200;

std::optional<rpc::ErrorInfo> ErrorInfoOf(const grpc::Status& status) {
  rpc::Status details;
  if (!details.ParseFromString(status.error_details())) return std::nullopt;
  for (const google::protobuf::Any& detail : details.details()) {
    rpc::ErrorInfo info;
    if (detail.type_url() == kErrorInfoUrl && info.ParseFromString(detail.value()) &&
        info.domain() == kErrorDomain) {
      return info;
    }
  }
  return std::nullopt;
}

namespace hooks = grpc::experimental;

class TokenSender final : public hooks::Interceptor {
 public:
  explicit TokenSender(std::string header) : header_(std::move(header)) {}

  void Intercept(hooks::InterceptorBatchMethods* batch) override {
    using Point = hooks::InterceptionHookPoints;
    if (batch->QueryInterceptionHookPoint(Point::PRE_SEND_INITIAL_METADATA)) {
      batch->GetSendInitialMetadata()->emplace("authorization", header_);
    }
    batch->Proceed();
  }

 private:
  std::string header_;
};

// gRPC's own call credentials need TLS, which loopback does without.
class TokenSenderFactory final : public hooks::ClientInterceptorFactoryInterface {
 public:
  explicit TokenSenderFactory(const std::string& token) : header_("Bearer " + token) {}

  hooks::Interceptor* CreateClientInterceptor(hooks::ClientRpcInfo* /*call*/) override {
    return new TokenSender(header_);
  }

 private:
  std::string header_;
};

std::shared_ptr<grpc::ChannelCredentials> TransportFor(const Credentials& credentials) {
  if (credentials.authority.empty()) return grpc::InsecureChannelCredentials();
  return grpc::SslCredentials({.pem_root_certs = credentials.authority,
                               .pem_private_key = credentials.key,
                               .pem_cert_chain = credentials.certificate});
}

// gRPC reports every failure to connect as UNAVAILABLE, and only its text tells them apart. Those
// that waiting cannot cure become kUnauthenticated.
RpcError ConnectionError(const std::string& text, const std::string& where) {
  const auto says = [&](std::initializer_list<std::string_view> signs) {
    return std::ranges::any_of(
        signs, [&](std::string_view sign) { return text.find(sign) != std::string::npos; });
  };
  const std::string cause = " (" + text + ")";
  if (says({"CERTIFICATE_VERIFY_FAILED", "certificate verify failed", "not in peer certificate"})) {
    return {RpcCode::kUnauthenticated,
            "cannot trust the coordinator " + where +
                ". Its certificate must be current, name that host, and be signed by the "
                "authority in TESSERA_TLS_CA." +
                cause};
  }
  if (says({"WRONG_VERSION_NUMBER", "wrong version number"})) {
    return {RpcCode::kUnauthenticated,
            "the coordinator " + where +
                " does not speak TLS. Start it with --tls-cert, or unset TESSERA_TLS_CA." + cause};
  }
  // A server that wants TLS, or another certificate, just hangs up.
  const bool hung_up = says({"failed to connect"}) && says({"closed", "reset", "pipe", "SSL"});
  return {RpcCode::kUnavailable,
          "no coordinator answers " + where +
              ". Start one with `tessera serve --state DIR`, or name another with "
              "--coordinator HOST:PORT or TESSERA_COORDINATOR." +
              (hung_up ? " If it uses TLS, set TESSERA_TLS_CA, and for mutual TLS also "
                         "TESSERA_TLS_CERT and TESSERA_TLS_KEY."
                       : "") +
              cause};
}

}  // namespace

std::shared_ptr<grpc::Channel> OpenChannel(const HostPort& coordinator,
                                           const Credentials& credentials) {
  CheckTokenIsProtected(credentials, coordinator.host);
  grpc::ChannelArguments arguments;
  arguments.SetMaxSendMessageSize(kMaxRequestBytes);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveIntervalMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kKeepaliveTimeoutMs);
  // A watch of a quiet job sends nothing but pings.
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
  // A shared connection would hand one channel's backoff on to the next.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  std::vector<std::unique_ptr<hooks::ClientInterceptorFactoryInterface>> senders;
  if (!credentials.token.empty()) {
    senders.push_back(std::make_unique<TokenSenderFactory>(credentials.token));
  }
  return hooks::CreateCustomChannelWithInterceptors(
      "dns:///" + ToString(coordinator), TransportFor(credentials), arguments, std::move(senders));
}

grpc::Status ToStatus(const RpcError& error) {
  rpc::ErrorInfo info;
  info.set_domain(kErrorDomain);
  info.set_reason(error.reason());
  if (!error.field().empty()) {
    (*info.mutable_metadata())["field"] = ToMessageText(error.field(), kMaxFieldBytes);
  }

  rpc::Status details;
  details.set_code(static_cast<int>(error.code()));
  details.set_message(ToMessageText(error.what(), kMaxMessageTextBytes));
  google::protobuf::Any& detail = *details.add_details();
  detail.set_type_url(kErrorInfoUrl);
  detail.set_value(info.SerializeAsString());
  return {static_cast<grpc::StatusCode>(error.code()), details.message(),
          details.SerializeAsString()};
}

RpcError ToError(const grpc::Status& status, const HostPort& coordinator) {
  const auto code = static_cast<RpcCode>(status.error_code());
  if (const std::optional<rpc::ErrorInfo> info = ErrorInfoOf(status)) {
    const auto field = info->metadata().find("field");
    return {code, status.error_message(), info->reason(),
            field == info->metadata().end() ? "" : field->second};
  }

  const std::string where = "at " + ToString(coordinator);
  if (code == RpcCode::kUnavailable) return ConnectionError(status.error_message(), where);
  if (code == RpcCode::kUnauthenticated || code == RpcCode::kPermissionDenied) {
    return {code, "refused " + where + ": " + status.error_message()};
  }
  if (code == RpcCode::kDeadlineExceeded) {
    return {code, "the coordinator " + where + " did not answer in time."};
  }
  return {code, "a call to the coordinator " + where + " failed (" + status.error_message() + ")"};
}

}  // namespace tessera
