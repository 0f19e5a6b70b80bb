// Joins the worker's control logic, which knows no LibTorch, to the trainer.
#include "daemon/worker/worker_main.h"
#include "pipeline/device/probe.h"
#include "pipeline/train/run_job.h"

namespace tessera {
namespace {

class ThreadControl final : public JobControl {
 public:
  explicit ThreadControl(JobThread& thread) : thread_(thread) {}

  bool StopRequested() override { return thread_.StopRequested(); }
  v1::SyncSchedule RequestedSyncSchedule() override { return thread_.RequestedSyncSchedule(); }
  void Report(const v1::Progress& progress) override { thread_.Report(progress); }
  void ReportGpuFailure(const std::exception_ptr& failure) override { thread_.Fail(failure); }

 private:
  JobThread& thread_;
};

void MeasureGpu(int index, v1::MemoryReport& report) {
  const GpuMemory memory = ProbeGpuMemory(index);
  report.set_total_bytes(memory.total_bytes);
  report.set_free_bytes(memory.free_bytes);
}

JobRunner MakeRunner(const v1::WorkerIdentity& identity) {
  return [identity](const v1::Assignment& assignment, int store_socket, JobThread& thread) {
    const v1::Device& device = identity.device();
    const WorkerResources resources{
        .device = device.kind() == v1::Device::CUDA ? DeviceKind::kCuda : DeviceKind::kCpu,
        .device_index = device.index(),
        .threads = device.threads(),
        .address = identity.address(),
        .store_socket = store_socket};
    ThreadControl control(thread);
    return RunJob(assignment, resources, control);
  };
}

}  // namespace
}  // namespace tessera

int main(int argc, char** argv) {
  tessera::WorkerMain(argc, argv,
                      {.check_installation = tessera::CheckTorchVersion,
                       .count_cuda_devices = tessera::CudaDeviceCount,
                       .why_no_cuda = tessera::WhyNoCuda,
                       .measure_gpu = tessera::MeasureGpu,
                       .make_runner = tessera::MakeRunner});
}
