// Takes the place of nccl_groups.cc in a build without CUDA.

#include <stdexcept>

#include "pipeline/comm/nccl_groups.h"

namespace tessera {

std::unique_ptr<NcclGroups> NewNcclGroups(Communicator& /*host_group*/,
                                          const std::string& /*local_address*/,
                                          std::chrono::milliseconds /*timeout*/) {
  throw std::runtime_error("this worker was built without NCCL");
}

}  // namespace tessera
