#pragma once

#include <parquet/schema.h>

#include <cstdint>
#include <span>

#include "pipeline/data/cells.h"
#include "pipeline/data/input_file.h"
#include "pipeline/data/parquet_pages.h"
#include "pipeline/data/row_range.h"

namespace tessera {

// Decodes `ranges` of a row group with `group_rows` rows. `start` is a page at or before the first
// of them. The column holds scalars, or lists of scalars, and an INT96 becomes microseconds. Throws
// parquet::ParquetException if the chunk is corrupt.
void ReadCells(const InputFile& input, const parquet::ColumnDescriptor& column,
               const ColumnChunk& chunk, int64_t group_rows, PageStart start,
               std::span<const RowRange> ranges, Cells& cells);

}  // namespace tessera
