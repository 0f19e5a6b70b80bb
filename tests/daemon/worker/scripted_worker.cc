// `tessera-worker` with a trainer that needs no LibTorch. A job's name says what it does.
#include <fcntl.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <system_error>
#include <thread>

#include "daemon/rpc/address.h"
#include "daemon/worker/worker_main.h"
#include "pipeline/comm/peer_error.h"

namespace tessera {
namespace {

void CheckStoreSocket(const v1::Assignment& assignment, int store_socket) {
  sockaddr_in own{};
  socklen_t size = sizeof(own);
  getsockname(store_socket, reinterpret_cast<sockaddr*>(&own), &size);
  close(store_socket);
  const bool is_store = ntohs(own.sin_port) == ParseHostPort(assignment.store_address()).port;
  if (is_store != (assignment.rank() == 0)) throw std::logic_error("the store is not at rank 0");
}

v1::Progress RunScript(const v1::Assignment& assignment, const PeerEndpoint& endpoint,
                       JobThread& thread) {
  CheckStoreSocket(assignment, endpoint.store_socket);
  // Whatever went wrong the first time does not happen again.
  const std::string script = assignment.generation() == 1 ? assignment.spec().name() : "finish";
  // Like a library's socket, it is not closed on exec.
  if (script == "hang") open(assignment.spec().data().train(0).c_str(), O_RDONLY);

  v1::Progress progress;
  progress.set_phase(v1::Progress::TRAINING);
  progress.set_step(3);
  thread.Beat("dense");
  thread.Report(progress);
  if (script == "stale") throw std::system_error(ESTALE, std::generic_category(), "data.csv");
  if (script == "fail") {
    if (assignment.rank() == 1) throw std::runtime_error("bad cell \"\xff\"");
    throw PeerError("connection reset");
  }
  if (script == "finish") progress.set_phase(v1::Progress::FINISHED);
  if (script == "wedge")
    thread.Fail(std::make_exception_ptr(std::runtime_error("the GPU is stuck")));
  const bool never_returns = script == "hang" || script == "wedge";
  while (never_returns || (script.starts_with("loop") && !thread.StopRequested())) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (never_returns) continue;
    thread.Beat("dense");
    progress.mutable_checkpoints()->set_committed_request(thread.RequestedCheckpoint());
    progress.mutable_checkpoints()->mutable_latest()->set_step(3);
    thread.Report(progress);
  }
  if (script == "loop-then-fail") throw PeerError("connection reset");
  progress.set_step(4);
  return progress;
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  tessera::WorkerMain(argc, argv,
                      {.check_installation = [] {},
                       .count_cuda_devices = [] { return std::getenv("PRETEND_GPU") ? 1 : 0; },
                       .why_no_cuda = [] { return "this is a test."; },
                       .measure_gpu = [](int /*index*/, auto& /*memory*/) {},
                       .make_runner = [](const auto& /*device*/) { return tessera::RunScript; }});
}
