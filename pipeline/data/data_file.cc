#include "pipeline/data/data_file.h"

#include <new>
#include <stdexcept>

namespace tessera {
namespace {

void RequireUnchanged(const DataFile& file, const InputFile& input) {
  if (input.Stamp() != file.stamp()) {
    throw std::runtime_error(
        "the file has changed since the job started. Leave data files alone while a job reads "
        "them.");
  }
}

}  // namespace

void VisitRows(const DataFile& file, size_t block, std::span<const RowRange> ranges,
               const std::function<void(Selection&)>& visit) {
  try {
    const InputFile input(file.path());
    RequireUnchanged(file, input);
    visit(*file.Select(input, block, ranges));
    RequireUnchanged(file, input);
  } catch (const std::bad_alloc&) {
    throw std::runtime_error(file.path() + ": ran out of memory while decoding.");
  } catch (const std::exception&) {
    RethrowWithPath(file.path());
  }
}

}  // namespace tessera
