#pragma once

// Reading a Parquet column chunk from the middle, which Arrow's own readers cannot do.

#include <parquet/column_page.h>
#include <parquet/column_reader.h>
#include <parquet/schema.h>

#include <cstdint>
#include <memory>
#include <vector>

#include "pipeline/data/input_file.h"

namespace tessera {

// Where one column of one row group lies in its file.
struct ColumnChunk {
  int64_t begin = 0;
  int64_t end = 0;
  int64_t levels = 0;  // Values, nulls and empty lists.
  int64_t offset_index_begin = 0;
  int32_t offset_index_size = 0;  // 0 if the file has none.
  parquet::Compression::type codec = parquet::Compression::UNCOMPRESSED;
  bool always_compressed = false;  // Old writers mislabelled their compressed pages.
};

struct PageStart {
  int64_t offset = 0;
  // How many rows begin before this page. It may start with the rest of the last one's list.
  int64_t row = 0;
};

// Reads with the system's allocator, which gives memory back, and verifies checksums.
parquet::ReaderProperties ReadingProperties();

// The chunk's data pages: from the file's offset index, or else from the page headers. Only lists
// in version 1 pages have to be decompressed for it.
std::vector<PageStart> FindPages(const InputFile& input, const ColumnChunk& chunk,
                                 const parquet::ColumnDescriptor& column);

// A chunk's pages from `offset` on. The dictionary is only fetched once a page needs it.
class PagesFrom : public parquet::PageReader {
 public:
  PagesFrom(const InputFile& input, const ColumnChunk& chunk, int64_t offset);

  std::shared_ptr<parquet::Page> NextPage() override;
  void set_max_page_header_size(uint32_t size) override { pages_->set_max_page_header_size(size); }

  // Whether the last data page holds indices into the dictionary.
  bool in_dictionary_page() const { return in_dictionary_page_; }
  int64_t dictionary_size() const { return dictionary_size_; }

 private:
  const InputFile& input_;
  const ColumnChunk& chunk_;
  std::unique_ptr<parquet::PageReader> pages_;
  std::unique_ptr<parquet::PageReader> dictionary_pages_;
  std::shared_ptr<parquet::Page> held_;  // Waits while the dictionary goes first.
  bool in_dictionary_page_ = false;
  int64_t dictionary_size_ = -1;
};

}  // namespace tessera
