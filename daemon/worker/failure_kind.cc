#include "daemon/worker/failure_kind.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>
#include <system_error>

namespace tessera {
namespace {

constexpr std::array kTransientCodes = {
    EIO,        ESTALE,       ETIMEDOUT, EAGAIN,      EBUSY,     ENOLCK,       EREMOTEIO,  ENOTCONN,
    ECONNRESET, ECONNABORTED, ENETDOWN,  ENETUNREACH, EHOSTDOWN, EHOSTUNREACH, EADDRINUSE, ENOBUFS};
// Those that say that a GPU is out of memory are worded otherwise.
constexpr std::array kGpuFailures = {"CUDA error", "cuBLAS failed", "NCCL failed"};

}  // namespace

// It goes by the words, since libraries and threads pass on an error's text but not its type.
bool IsTransient(const std::exception& error) {
  const std::string_view text = error.what();
  const auto mentions = [&](std::string_view words) { return text.find(words) != text.npos; };
  return std::ranges::any_of(kGpuFailures, mentions) ||
         std::ranges::any_of(kTransientCodes, [&](int code) {
           return mentions(std::generic_category().message(code));
         });
}

}  // namespace tessera
