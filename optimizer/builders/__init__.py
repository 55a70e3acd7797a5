"""What rules make nodes with: decompositions, opset conversion, Reshapes and constant folding."""
