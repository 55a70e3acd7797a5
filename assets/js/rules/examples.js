// Rules to start from. Each shows one thing that a pattern can say.

const rule = (comment, signature, match, replacement) => {
  const side = (domain, lines) =>
    `<domain: "${domain}", opset_import: ["" : 18]>\n${signature} {\n${lines.map((line) => `  ${line}\n`).join("")}}\n`;
  return `# ${comment}\n${side("match", match)}${side("replace", replacement)}`;
};

export const EXAMPLES = {
  "Two nodes in a row": rule(
    "Going to NHWC and straight back does nothing.",
    "there_and_back (x) => (y)",
    ["t = Transpose<perm = [0, 2, 3, 1]>(x)", "y = Transpose<perm = [0, 3, 1, 2]>(t)"],
    ["y = Identity(x)"],
  ),
  "An attribute, bound and reused": rule(
    "@perm stands for any permutation.",
    "relu_first <perm> (x) => (y)",
    ["t = Transpose<perm: ints = @perm>(x)", "y = Relu(t)"],
    ["r = Relu(x)", "y = Transpose<perm: ints = @perm>(r)"],
  ),
  "A constant": rule(
    "A constant matches by its value.",
    "square (x) => (y)",
    ["two = Constant<value = float {2}>()", "y = Pow(x, two)"],
    ["y = Mul(x, x)"],
  ),
  "Two outputs": rule(
    "Two products of one input become one.",
    "join_products (x, a, b) => (p, q)",
    ["p = MatMul(x, a)", "q = MatMul(x, b)"],
    ["w = Concat<axis = -1>(a, b)", "both = MatMul(x, w)", "p, q = Split<axis = -1, num_outputs = 2>(both)"],
  ),
};
