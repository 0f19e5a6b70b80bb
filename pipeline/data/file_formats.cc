#include "pipeline/data/file_formats.h"

#include <algorithm>
#include <exception>
#include <string_view>

#include "pipeline/data/file_list.h"
#include "pipeline/data/parquet_file.h"
#include "pipeline/data/text_file.h"

namespace tessera {

bool IsParquet(const std::string& path, const InputFile& input) {
  constexpr std::string_view kMagic = "PAR1";
  const int64_t size = std::min(input.Stamp().size, std::ssize(kMagic));
  return size > 0 && (path.ends_with(".parquet") || input.ReadAt(0, size) == kMagic);
}

std::vector<std::unique_ptr<DataFile>> IndexFiles(std::span<const std::string> entries,
                                                  const AllowedRoots& roots, const Recipe& recipe,
                                                  const ReadLimits& limits, Spool& spool) {
  std::vector<std::unique_ptr<DataFile>> files;
  for (const std::string& entry : entries) {
    roots.CheckDataEntry(entry);
    for (const std::string& path : ListFiles(entry)) {
      try {
        const InputFile input(path);
        roots.CheckOpened(input.descriptor(), path);
        files.push_back(IsParquet(path, input) ? IndexParquetFile(path, input, recipe, limits)
                                               : IndexTextFile(path, input, recipe, limits, spool));
      } catch (const OutsideRootsError&) {
        throw;
      } catch (const std::exception&) {
        RethrowWithPath(path);
      }
    }
  }
  return files;
}

}  // namespace tessera
