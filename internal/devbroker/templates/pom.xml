<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>polyjms</groupId>
  <artifactId>devbroker</artifactId>
  <version>1</version>
  <dependencies>
{{- range .}}
    <dependency>
      <groupId>{{.Group}}</groupId>
      <artifactId>{{.Name}}</artifactId>
      <version>{{.Version}}</version>
    </dependency>
{{- end}}
  </dependencies>
</project>
