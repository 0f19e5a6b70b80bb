#pragma once

// What the values of Parquet's logical types stand for.

#include <parquet/schema.h>

#include "pipeline/data/cells.h"
#include "pipeline/data/data_file.h"
#include "pipeline/data/recipe.h"

namespace tessera {

// The one leaf column under a top-level field. -1 for structs, maps and lists of lists.
int LeafOf(const parquet::SchemaDescriptor& schema, int field);

FileColumn DescribeField(const parquet::SchemaDescriptor& schema, int field);

// Throws std::runtime_error, with the remedy, unless the field can serve for `use`.
void RequireUsable(const parquet::SchemaDescriptor& schema, int field, const ColumnUse& use);

// Turns stored values into what they mean. A decimal becomes its exact text. A timestamp becomes
// seconds since 1970, and so does a date that is read as a number; other dates become 2024-01-31.
void InterpretCells(const parquet::ColumnDescriptor& column, CellKind kind, Cells& cells);

}  // namespace tessera
