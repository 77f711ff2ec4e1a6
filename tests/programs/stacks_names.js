// Spins in functions that the JIT compiles.
function grind(rounds) {
  let total = 0;
  for (let round = 0; round < rounds; round++) total = (total * 31 + round) | 0;
  return total;
}

function mill() {
  while (process.cpuUsage().user < 800000) grind(1000000);
}

mill();
