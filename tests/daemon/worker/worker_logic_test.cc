#include "daemon/worker/worker_logic.h"

#include <catch2/catch_test_macros.hpp>
#include <cerrno>
#include <stdexcept>
#include <system_error>

#include "daemon/worker/failure_kind.h"

namespace tessera {
namespace {

using namespace std::chrono_literals;

// A worker that runs generation 1 of the job "j".
struct BusyWorker : WorkerMeans {
  BusyWorker() {
    logic.BeginCall(now);
    logic.Obey(Orders(1, 1), now);
  }

  static v1::WorkerOrders Orders(int revision, int generation) {
    v1::WorkerOrders orders;
    orders.set_revision(revision);
    orders.set_action(v1::WorkerOrders::RUN);
    orders.mutable_assignment()->set_job_id("j");
    orders.mutable_assignment()->set_generation(generation);
    return orders;
  }

  v1::WorkerStatus StatusAfter(WorkerLogic::Time time) {
    now += time;
    return logic.NextStatus(now).value();
  }

  void Start(const v1::WorkerOrders& orders) override {
    ++starts;
    attempt.set_job_id("j");
    attempt.set_generation(orders.assignment().generation());
    attempt.set_state(v1::AttemptStatus::RUNNING);
  }
  void Steer(const v1::WorkerOrders& /*orders*/) override {}
  void RequestStop() override { is_stopping = true; }
  v1::AttemptStatus ReadAttempt() override { return attempt; }
  int64_t CountBeats() override { return beats; }
  HostPort Listen() override { return {address, 7}; }
  void MoveToward(const std::string& /*peer*/) override { address = "192.0.2.1"; }
  std::vector<v1::MemoryReport> ProbeMemory() override { return {}; }
  int64_t CountBytesRead() override { return bytes_read; }
  void Log(const std::string& /*line*/) override {}
  std::string LogTail() override { return ""; }

  v1::AttemptStatus attempt;
  std::string address = "127.0.0.1";
  int starts = 0;
  int64_t beats = 0;
  int64_t bytes_read = 0;
  bool is_stopping = false;
  WorkerLogic::Time now{};
  WorkerLogic logic{{}, {}, *this};
};

TEST_CASE_METHOD(BusyWorker, "a worker says whether it has been in a pool before") {
  CHECK(logic.BeginCall(now).identity().has_joined_before());
  WorkerLogic newcomer({}, {}, *this);
  newcomer.BeginCall(now);
  CHECK(!newcomer.BeginCall(now).identity().has_joined_before());
}

TEST_CASE_METHOD(BusyWorker, "a stall ends with a beat, or with reading where data is awaited") {
  attempt.set_stage("dense");
  bytes_read = 1 << 20;
  StatusAfter(1s);
  CHECK(StatusAfter(1s).attempt().stalled_seconds() == 2);
  ++beats;
  attempt.set_stage("open data");
  CHECK(StatusAfter(1s).attempt().stalled_seconds() == 0);
  CHECK(StatusAfter(1s).attempt().stalled_seconds() == 0);
  bytes_read += 100;
  CHECK(StatusAfter(1s).attempt().stalled_seconds() == 1);
  // As after Ctrl-Z.
  CHECK(StatusAfter(1h).attempt().stalled_seconds() == 3);
}

TEST_CASE_METHOD(BusyWorker, "a result is told in each call, and its attempt is not run again") {
  attempt.set_state(v1::AttemptStatus::FINISHED);
  CHECK(logic.BeginCall(now).attempt().state() == v1::AttemptStatus::FINISHED);
  logic.Obey(Orders(1, 1), now);
  CHECK(starts == 1);
  logic.Obey(Orders(3, 2), now);
  logic.Obey(Orders(2, 1), now);
  CHECK(starts == 2);
}

TEST_CASE_METHOD(BusyWorker,
                 "a newer generation waits for the older to end, or for a new process") {
  logic.Obey(Orders(2, 2), now);
  CHECK(is_stopping);
  CHECK(StatusAfter(1s).orders_revision() == 1);
  CHECK(!StatusAfter(1s).leaving().empty());
  CHECK(logic.exit() == WorkerLogic::Exit::kSpent);
  CHECK(starts == 1);
}

TEST_CASE_METHOD(BusyWorker, "a worker that has moved says so, also in its next call") {
  attempt.set_state(v1::AttemptStatus::FINISHED);
  v1::WorkerOrders orders;
  orders.set_revision(2);
  orders.set_action(v1::WorkerOrders::IDLE);
  orders.set_peer_address("192.0.2.2");
  logic.Obey(orders, now);
  CHECK(StatusAfter(1s).store_address() == "192.0.2.1:7");
  CHECK(logic.BeginCall(now).identity().address() == "192.0.2.1");
}

TEST_CASE("errors of disks, networks and GPUs are transient, and a job's own are not") {
  CHECK(IsTransient(std::system_error(EIO, std::generic_category(), "part-0")));
  CHECK(IsTransient(std::runtime_error("a.parquet: [errno 116] Stale file handle")));
  CHECK(IsTransient(std::runtime_error("CUDA error in pool: uncorrectable ECC error")));
  CHECK(!IsTransient(std::system_error(ENOENT, std::generic_category(), "a.csv")));
  CHECK(!IsTransient(std::runtime_error("the loss is NaN")));
  CHECK(!IsTransient(std::runtime_error("out of GPU memory in cuBLAS")));
}

}  // namespace
}  // namespace tessera
