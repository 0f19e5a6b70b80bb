#include "pipeline/data/parquet_pages.h"

#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/memory_pool.h>
#include <parquet/exception.h>
#include <parquet/page_index.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

namespace tessera {
namespace {

// Bytes of a file, for Arrow's page reader, which peeks at a header and then reads header and body.
class PageStream : public arrow::io::InputStream {
 public:
  PageStream(const InputFile& input, int64_t begin, int64_t end)
      : input_(input), position_(begin), end_(end) {}

  // Where the last page's header starts.
  int64_t header_offset() const { return peek_offset_; }
  // Arrow passes over a page by reading it. After this call, the next read fetches nothing.
  void SkipNextRead() { skip_next_read_ = true; }

  arrow::Result<std::string_view> Peek(int64_t size) override {
    peek_offset_ = position_;
    peeked_.resize(std::min(size, end_ - position_));
    input_.ReadAt(position_, peeked_);
    return peeked_;
  }

  arrow::Result<int64_t> Read(int64_t size, void* out) override {
    size = std::min(size, end_ - position_);
    if (position_ + size <= peek_offset_ + std::ssize(peeked_)) {
      peeked_.copy(static_cast<char*>(out), size, position_ - peek_offset_);
    } else {
      input_.ReadAt(position_, {static_cast<char*>(out), static_cast<size_t>(size)});
    }
    position_ += size;
    return size;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t size) override {
    size = std::min(size, end_ - position_);
    if (std::exchange(skip_next_read_, false)) {
      position_ += size;
      return std::make_shared<arrow::Buffer>(std::string_view());
    }
    ARROW_ASSIGN_OR_RAISE(std::shared_ptr<arrow::Buffer> buffer,
                          arrow::AllocateBuffer(size, arrow::system_memory_pool()));
    ARROW_RETURN_NOT_OK(Read(size, buffer->mutable_data()));
    return buffer;
  }

  arrow::Result<int64_t> Tell() const override { return position_; }
  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }

 private:
  const InputFile& input_;
  int64_t position_;
  int64_t end_;
  std::string peeked_;
  int64_t peek_offset_ = 0;
  bool skip_next_read_ = false;
};

std::unique_ptr<parquet::PageReader> OpenPages(std::shared_ptr<PageStream> stream,
                                               const ColumnChunk& chunk) {
  return parquet::PageReader::Open(std::move(stream), chunk.levels, chunk.codec,
                                   ReadingProperties(), chunk.always_compressed);
}

std::vector<PageStart> PagesInOffsetIndex(const InputFile& input, const ColumnChunk& chunk) {
  const std::string bytes = input.ReadAt(chunk.offset_index_begin, chunk.offset_index_size);
  const auto index = parquet::OffsetIndex::Make(bytes.data(), bytes.size(), ReadingProperties());
  std::vector<PageStart> starts;
  for (const parquet::PageLocation& page : index->page_locations()) {
    if (page.offset < chunk.begin || page.offset >= chunk.end || page.first_row_index < 0) {
      throw parquet::ParquetException("the offset index points outside the column");
    }
    starts.push_back({.offset = page.offset, .row = page.first_row_index});
  }
  return starts;
}

int64_t RowsThatBeginIn(const parquet::DataPageV1& page, const parquet::ColumnDescriptor& column) {
  parquet::LevelDecoder decoder;
  decoder.SetData(page.repetition_level_encoding(), column.max_repetition_level(),
                  page.num_values(), page.data(), page.size());
  std::array<int16_t, 4096> levels;
  int64_t rows = 0;
  while (const int count = decoder.Decode(levels.size(), levels.data())) {
    rows += std::count(levels.begin(), levels.begin() + count, int16_t{0});
  }
  return rows;
}

bool UsesDictionary(const parquet::DataPage& page) {
  return page.encoding() == parquet::Encoding::RLE_DICTIONARY ||
         page.encoding() == parquet::Encoding::PLAIN_DICTIONARY;
}

}  // namespace

parquet::ReaderProperties ReadingProperties() {
  parquet::ReaderProperties properties(arrow::system_memory_pool());
  properties.set_page_checksum_verification(true);
  return properties;
}

std::vector<PageStart> FindPages(const InputFile& input, const ColumnChunk& chunk,
                                 const parquet::ColumnDescriptor& column) {
  if (chunk.offset_index_size > 0) {
    return PagesInOffsetIndex(input, chunk);
  }
  const auto stream = std::make_shared<PageStream>(input, chunk.begin, chunk.end);
  const std::unique_ptr<parquet::PageReader> pages = OpenPages(stream, chunk);
  std::vector<PageStart> starts;
  int64_t row = 0;
  pages->set_data_page_filter([&](const parquet::DataPageStats& header) {
    starts.push_back({.offset = stream->header_offset(), .row = row});
    if (column.max_repetition_level() > 0 && !header.num_rows) {
      return false;
    }
    row += header.num_rows.value_or(header.num_values);
    stream->SkipNextRead();
    return true;
  });
  while (const std::shared_ptr<parquet::Page> page = pages->NextPage()) {
    if (page->type() == parquet::PageType::DATA_PAGE) {
      row += RowsThatBeginIn(static_cast<const parquet::DataPageV1&>(*page), column);
    }
  }
  return starts;
}

PagesFrom::PagesFrom(const InputFile& input, const ColumnChunk& chunk, int64_t offset)
    : input_(input),
      chunk_(chunk),
      pages_(OpenPages(std::make_shared<PageStream>(input, offset, chunk.end), chunk)) {
  // Arrow's column reader would take an empty page for the chunk's end.
  pages_->set_data_page_filter(
      [](const parquet::DataPageStats& header) { return header.num_values == 0; });
}

std::shared_ptr<parquet::Page> PagesFrom::NextPage() {
  std::shared_ptr<parquet::Page> page = held_ ? std::move(held_) : pages_->NextPage();
  if (!page) {
    return nullptr;
  }
  if (page->type() == parquet::PageType::DATA_PAGE ||
      page->type() == parquet::PageType::DATA_PAGE_V2) {
    in_dictionary_page_ = UsesDictionary(static_cast<const parquet::DataPage&>(*page));
    if (!in_dictionary_page_ || dictionary_size_ >= 0) {
      return page;
    }
    held_ = std::move(page);
    dictionary_pages_ =
        OpenPages(std::make_shared<PageStream>(input_, chunk_.begin, chunk_.end), chunk_);
    page = dictionary_pages_->NextPage();
  }
  if (!page || page->type() != parquet::PageType::DICTIONARY_PAGE) {
    throw parquet::ParquetException("the dictionary is missing");
  }
  dictionary_size_ = static_cast<const parquet::DictionaryPage&>(*page).num_values();
  return page;
}

}  // namespace tessera
