#pragma once

#include "levels/tensor/row_kernel.hpp"

#include <lanewise/dsl.hpp>

#include <map>
#include <variant>

namespace lanewise::inline LANEWISE_ABI::levels {

/// What a row kernel declares.
struct RowArguments {
  struct TableAxis {
    Value extent;
    Value stride;
  };

  RowArguments(const RowConfig& config, Arguments& args);

  std::vector<std::variant<Value, GlobalTensor>> operands;
  Value width;
  Value parts;
  Value blocks;
  std::map<std::size_t, TableAxis> tables;
};

/// One row of every operand, as pieces that its threads take together.
class Row {
 public:
  struct Piece {
    enum class Of : std::uint8_t { edges, body, staged_body };

    Of of;
    TileLayout layout;
    /// In the body.
    Value first{};
    /// Where the inputs wait in shared memory.
    Value chunk{};

    [[nodiscard]] bool in_body() const { return of != Of::edges; }
  };

  /// This thread's, in the work of block number `order`.
  Row(const RowConfig& config, const RowArguments& arguments, const Value& order);

  [[nodiscard]] const Value& width() const { return width_; }
  [[nodiscard]] const Value& body_length() const { return length_; }
  /// This block's place among those that share the row.
  [[nodiscard]] const Value& part() const { return part_; }

  /// A block's last rows may not.
  [[nodiscard]] const Value& exists() const { return row_exists_; }

  [[nodiscard]] Value read(std::size_t operand) const;
  void write(std::size_t operand, const Value& value) const;

  /// From a table.
  [[nodiscard]] Value take(std::size_t operand, const Value& index) const;
  [[nodiscard]] Tile take(std::size_t operand, const Piece& piece, const Value& index) const;
  [[nodiscard]] Tile take(std::size_t operand, const Piece& piece, const Tile& indices) const;

  /// Floats arrive as f32. What lies past the piece's end means nothing.
  [[nodiscard]] Tile read(std::size_t operand, const Piece& piece) const;
  void write(std::size_t operand, const Piece& piece, const Tile& values) const;
  [[nodiscard]] GlobalTensor source(std::size_t operand, const Piece& piece) const;
  [[nodiscard]] Tile exists(const Piece& piece) const;
  [[nodiscard]] Tile positions(const Piece& piece) const;

 private:
  void find_edges(std::size_t like);
  /// The table's view, at this position along its axis; and whether it has that.
  [[nodiscard]] std::pair<GlobalTensor, Value> moved(std::size_t operand, const GlobalTensor& view,
                                                     const Value& index) const;
  [[nodiscard]] const GlobalTensor& line(std::size_t operand) const {
    return std::get<GlobalTensor>(lines_[operand]);
  }
  [[nodiscard]] Value own_thread() const { return thread::index() & (config_.tuning.threads - 1); }

  const RowConfig& config_;
  const RowArguments& arguments_;
  std::vector<std::variant<Value, GlobalTensor>> lines_;
  Value width_;
  Value part_;
  Value row_exists_;
  Value head_;
  Value length_;
  Value edge_place_;
  Value edge_exists_;
};

}  // namespace lanewise::inline LANEWISE_ABI::levels
