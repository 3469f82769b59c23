import { area, type Shape } from "@shapes/index";
import shapes from "./shapes.json";
import "./page.css";

for (const shape of shapes as Shape[]) {
  console.log(`${shape.kind}: ${area(shape).toFixed(2)} m²`);
}
